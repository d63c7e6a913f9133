//! Why a model could not be used, read from whatever its agent says about that.
//!
//! The protocol has no error codes for this, and most agents only pass on their provider's words.

use std::sync::LazyLock;

use jiff::{SignedDuration, Timestamp, ZonedDateTime, civil};
use regex::Regex;
use tieline_core::text;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct ModelError {
    pub cause: ModelErrorCause,
    /// What the agent said, for the user.
    pub words: String,
    /// When the provider says to try again.
    pub until: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum ModelErrorCause {
    UsageLimit,
    /// The model is overloaded, or cannot be reached.
    Unavailable,
    ContextFull,
    SignedOut,
    /// Something that waiting will not mend.
    Other,
}

/// The first pattern that matches decides. Each is matched without regard to case.
const PATTERNS: [(ModelErrorCause, &str); 5] = [
    (
        ModelErrorCause::ContextFull,
        r"(prompt|input) is too long|context.?(window|length|overflow)|input token count|request.too.large",
    ),
    (ModelErrorCause::Other, r"credit balance|billing_error|insufficient_quota"),
    (
        ModelErrorCause::SignedOut,
        r"(^|(status|error|code)\W{1,4})401\b|authentication_(failed|error)|ProviderAuthError|(invalid|incorrect) (x-)?api.key|api key not valid",
    ),
    (ModelErrorCause::UsageLimit, r"(^|(status|error|code)\W{1,4})429\b|(rate|usage).?limit|quota|too many requests"),
    (
        ModelErrorCause::Unavailable,
        r"(^|(status|error|code)\W{1,4})(408|5\d\d)\b|overloaded|server.error|service unavailable|high demand|at capacity|stream disconnected|empty or malformed response|connection (error|failed|refused|reset)|(unable to|cannot) connect|fetch failed|request timed out",
    ),
];

fn pattern(source: &str) -> Regex {
    Regex::new(&format!("(?i){source}")).expect("the pattern is valid")
}

impl ModelError {
    /// Classifies an agent's error message. `details` are codes and names that help to tell the cause, and that would
    /// mean nothing to the user.
    pub fn read(words: &str, details: &str, now: &ZonedDateTime) -> Self {
        static CAUSES: LazyLock<[(ModelErrorCause, Regex); 5]> =
            LazyLock::new(|| PATTERNS.map(|(cause, source)| (cause, pattern(source))));
        let words = text::shorten(words.trim().trim_start_matches("Internal error: "), 2000).into_owned();
        let all = format!("{words}\n{details}");
        let cause =
            CAUSES.iter().find(|(_, pattern)| pattern.is_match(&all)).map_or(ModelErrorCause::Other, |found| found.0);
        Self { cause, until: delay_in(&words, now).or_else(|| clock_time_in(&words, now)), words }
    }
}

/// Reads "retry in 36.5s" and "try again in 2 hours 5 minutes".
fn delay_in(words: &str, now: &ZonedDateTime) -> Option<Timestamp> {
    static DELAY: LazyLock<Regex> = LazyLock::new(|| {
        pattern(
            r"(?:retry|try again|resets?) (?:in|after) ((?:\d+(?:\.\d+)? ?(?:ms|[hms](?:ours?|inutes?|econds?)?) ?)+)",
        )
    });
    let delay: SignedDuration = DELAY.captures(words)?[1].trim().parse().ok()?;
    now.timestamp().checked_add(delay).ok()
}

/// Reads "try again at 8:10 PM" and "try again at Jan 2nd, 2027 8:10 AM", which Codex gives in the machine's own zone.
fn clock_time_in(words: &str, now: &ZonedDateTime) -> Option<Timestamp> {
    static CLOCK: LazyLock<Regex> =
        LazyLock::new(|| pattern(r"try again at (?:(\w{3} \d\d?)\w\w, (\d{4}) )?(\d\d?:\d\d [AP]M)"));
    let found = CLOCK.captures(words)?;
    let date = match found.get(1) {
        Some(day) => civil::Date::strptime("%b %d %Y", format!("{} {}", day.as_str(), &found[2])).ok()?,
        None => now.date(),
    };
    let time = civil::Time::strptime("%I:%M %p", &found[3]).ok()?;
    // The seconds are cut off, so the limit can last until the next minute.
    let minute = date.to_datetime(time).to_zoned_datetime(now.time_zone().clone()).ok()?;
    minute.timestamp().checked_add(SignedDuration::from_mins(1)).ok()
}

#[cfg(test)]
mod tests {
    use super::{ModelErrorCause::*, *};

    fn read(words: &str, details: &str) -> ModelError {
        ModelError::read(words, details, &"2026-12-29T18:00:00+09:00[+09:00]".parse().unwrap())
    }

    #[test]
    fn the_agents_own_errors_are_told_apart() {
        for (words, details, cause) in [
            ("API Error: Request rejected (429) · Rate limited", "rate_limit", UsageLimit),
            ("exceeded retry limit, last status: 429 Too Many Requests", "", UsageLimit),
            ("You have exhausted your capacity", "status 429", UsageLimit),
            ("API Error: Repeated 529 Overloaded errors", "server_error", Unavailable),
            ("unexpected status 503 Service Unavailable: Busy, url: http://127.0.0.1:401/v1", "", Unavailable),
            ("stream disconnected before completion", "", Unavailable),
            ("Prompt is too long", "invalid_request", ContextFull),
            ("Codex ran out of room in the model's context window.", "", ContextFull),
            ("The input token count (2000000) exceeds the maximum", "status 400", ContextFull),
            ("invalid x-api-key", "APIError", SignedOut),
            ("No", "status 401", SignedOut),
            ("401 The token has expired", "", SignedOut),
            ("502 Bad Gateway", "", Unavailable),
            ("Credit balance is too low", "status 429", Other),
            ("API Error: 400 bad value 503 in line 429", "unknown", Other),
        ] {
            assert_eq!(read(words, details).cause, cause, "{words}");
        }
    }

    #[test]
    fn a_limit_is_read_with_its_end() {
        for (words, until) in [
            ("You exceeded your quota. Please retry in 3600s.", "2026-12-29T10:00:00Z"),
            ("Rate limit reached. Please try again in 1.5s.", "2026-12-29T09:00:01.5Z"),
            ("Your quota will reset after 2h5m10s.", "2026-12-29T11:05:10Z"),
            ("Try again in 2 hours 5 minutes.", "2026-12-29T11:05:00Z"),
            ("You’ve hit your usage limit. Buy credits or try again at 8:10 PM.", "2026-12-29T11:11:00Z"),
            ("Try again at Jan 2nd, 2027 12:05 AM.", "2027-01-01T15:06:00Z"),
        ] {
            assert_eq!(read(words, "").until, Some(until.parse().unwrap()), "{words}");
        }
        assert_eq!(read("Try again in a moment, or try again at 27:99 PM", "").until, None);
    }
}
