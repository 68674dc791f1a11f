"""From a model's raw output to reasoning, content and tool calls, and the tools to debug that."""
