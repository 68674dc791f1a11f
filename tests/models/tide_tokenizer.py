"""Tokenizers with their own `apply_chat_template`. Tests also copy this file into a model."""

from transformers import PreTrainedTokenizerFast


class TypedTools(PreTrainedTokenizerFast):
    """Sorts the tools, and passes them as declarations too."""

    def apply_chat_template(self, conversation, tools=None, **options):
        if tools:
            tools = sorted(tools, key=lambda tool: tool["function"]["name"])
            functions = [tool["function"] for tool in tools]
            lines = [f"// {item['description']}\ntype {item['name']} = ()" for item in functions]
            options["declarations"] = "\n".join(lines)
        return super().apply_chat_template(conversation, tools=tools, **options)


class EditsMessages(PreTrainedTokenizerFast):
    """Adds a system message, marks the user's words, and leaves the first answer out."""

    def apply_chat_template(self, conversation, **options):
        messages = [{"role": "system", "content": "Be brief."}]
        for index, message in enumerate(conversation):
            if message["role"] == "user":
                message["content"] = f"Q: {message['content']}"
            if index != 1:
                messages.append(message)
        return super().apply_chat_template(messages, **options)


class TextTokenizer(PreTrainedTokenizerFast):
    def apply_chat_template(self, conversation, tokenize=True, **options):
        text = self.text_of(conversation, options)
        return self(text, add_special_tokens=False) if tokenize else text


class EditsText(TextTokenizer):
    """Calls transformers' method past `super()`, and edits what it gives."""

    def text_of(self, conversation, options):
        method = PreTrainedTokenizerFast.apply_chat_template
        text = method(self, conversation, tokenize=False, **options)
        return "Tides\n" + text.replace("<|start|>assistant", "<|start|>bot")


class WritesText(TextTokenizer):
    """Uses no template."""

    def text_of(self, conversation, options):
        turns = [f"<{item['role']}>{item['content']}<|end|>" for item in conversation]
        return "".join(turns) + ("<assistant>" if options["add_generation_prompt"] else "")


class SpellsControlTokens(PreTrainedTokenizerFast):
    """Gives other ids than those of its text."""

    def apply_chat_template(self, conversation, tokenize=True, **options):
        text = super().apply_chat_template(conversation, tokenize=False, **options)
        return self(text, split_special_tokens=True) if tokenize else text
