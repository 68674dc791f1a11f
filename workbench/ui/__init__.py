"""The Gradio app: one model and one request, shared by a tab for each job."""
