"""Durations and schedules as a person would say them."""

from datetime import timedelta


def duration_in_words(milliseconds: int) -> str:
    """Such as "1 day and 12 hours". Months and years vary in length, so the largest unit is the day."""
    import humanize

    return humanize.precisedelta(timedelta(milliseconds=milliseconds), suppress=("years", "months"))


def cron_in_words(cron: str) -> str:
    """Such as "at 04:30, every day", for an expression that `check_cron` has passed."""
    from cron_descriptor import CasingTypeEnum, ExpressionDescriptor, FormatError, Options

    # The verbose form adds "every day" to a daily schedule, which helps, and "every hour" to a frequent one.
    is_at_set_hours = not cron.split()[1].startswith("*")
    options = Options(
        CasingTypeEnum.Sentence, verbose=is_at_set_hours, use_24hour_time_format=True, locale_code="en_US"
    )
    try:
        words: str = ExpressionDescriptor(cron, options).get_description()
    except FormatError:  # the scheduler's dialect is the wider of the two
        return f"at '{cron}'"
    return words[0].lower() + words[1:]
