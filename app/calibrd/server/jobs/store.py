"""Where the queue was."""

from calibrd.server.store.jobs import list_jobs as list_jobs
