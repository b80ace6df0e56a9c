"""A pytest plugin that decides whether a language-model checkpoint is safe enough to ship."""
