"""What several adapters share. An adapter runs another library's programs on an executor."""
