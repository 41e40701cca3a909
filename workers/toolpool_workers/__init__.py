"""The Celery worker: admit a call, run the tool, report."""
