"""The job worker, which queues the ticks of schedules, runs refits and keeps house."""
