"""vLLM's command, for `launch render` on a machine that lacks what generating would need."""

if __name__ == "__main__":  # pytest imports this file too, where there is no vLLM.
    from vllm.entrypoints.cli.main import main
    from vllm.platforms.cpu import CpuPlatform

    # On x86 this asks for Triton, which rendering does not use.
    CpuPlatform.check_and_update_config = classmethod(lambda cls, config: None)
    main()
