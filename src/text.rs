//! Small conversions to and from text.

use std::{error::Error, time::Duration};

use aws_lc_rs::digest::{Context, SHA256};

/// An error and its causes, on one line.
pub fn causes(error: &(dyn Error + 'static)) -> String {
    let chain = std::iter::successors(Some(error), |&error| error.source());
    chain.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}

/// Text without terminal escapes or control characters, with each run of white space as one space.
pub fn one_line(text: &str) -> String {
    let mut plain = String::with_capacity(text.len());
    let mut chars = text.chars().peekable();
    while let Some(c) = chars.next() {
        if c == '\x1b' && chars.next_if_eq(&'[').is_some() {
            chars.find(|c| ('@'..='~').contains(c));
        } else if c.is_whitespace() || !(c.is_control() || is_invisible(c)) {
            plain.push(c);
        }
    }
    plain.split_whitespace().collect::<Vec<_>>().join(" ")
}

/// Zero-width characters, and those that reorder the text around them.
fn is_invisible(c: char) -> bool {
    matches!(c, '\u{200b}'..='\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// The SHA-256 of a list of values, in hex.
pub fn digest(parts: impl IntoIterator<Item = impl AsRef<[u8]>>) -> String {
    let mut context = Context::new(&SHA256);
    for part in parts {
        context.update(&(part.as_ref().len() as u64).to_be_bytes());
        context.update(part.as_ref());
    }
    hex::encode(context.finish())
}

/// A duration as kubectl writes one, such as `500ms` or `1m30s`.
pub fn duration(text: &str) -> Result<Duration, String> {
    // Bounded, so that adding it to the present cannot overflow.
    const LONGEST: Duration = Duration::from_secs(365 * 24 * 3600);
    let parsed = if text == "0" { Ok(jiff::SignedDuration::ZERO) } else { text.parse() };
    let duration = parsed.ok().and_then(|signed| Duration::try_from(signed).ok());
    duration
        .map(|duration| duration.min(LONGEST))
        .ok_or_else(|| format!("{text:?} is not a duration; write one like 500ms, 30s or 1m30s"))
}

/// Whether `name` is an RFC 1123 label, as a namespace must be.
pub fn is_dns_label(name: &str) -> bool {
    name.len() <= 63 && !name.contains('.') && is_object_name(name)
}

/// Whether `name` is an RFC 1123 subdomain, as the name of a pod, service or workload must be.
pub fn is_object_name(name: &str) -> bool {
    let is_part = |part: &str| {
        let inner = part.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'));
        inner && !part.is_empty() && !part.starts_with('-') && !part.ends_with('-')
    };
    name.len() <= 253 && name.split('.').all(is_part)
}

/// Whether `name` is a plain, visible file name.
pub fn is_file_name(name: &str) -> bool {
    name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_read_as_in_kubectl() {
        for (text, millis) in [("0", 0), ("0s", 0), ("500ms", 500), ("1.5s", 1500), ("1m0s", 60_000)] {
            assert_eq!(duration(text), Ok(Duration::from_millis(millis)));
        }
        for text in ["", "5", "-1s", "soon"] {
            assert!(duration(text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_digest_tells_where_one_part_ends() {
        assert_ne!(digest(["ab", "c"]), digest(["a", "bc"]));
    }

    #[test]
    fn foreign_text_cannot_start_a_line_or_move_the_cursor() {
        assert_eq!(one_line("a\nb\x1b[2J\n"), "a b");
    }
}
