"""What users build agents from: `Agent`, `@tool`, `Stream` and the built-in plugins."""
