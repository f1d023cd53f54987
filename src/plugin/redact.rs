//! Makes text from a plugin or a kubeconfig fit for a log line.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use crate::text::one_line;

const BLANK: &str = "***";
/// How much of the end of stderr is searched, and how much of that is shown.
const SEARCHED: usize = 16 << 10;
const SHOWN: usize = 1000;
/// A value shorter than this is blanked only as a whole word, or nothing would be left to read.
const SHORT: usize = 6;
/// A run of this many bytes of a secret is blanked even if the rest was cut off or escaped.
const FRAGMENT: usize = 12;
/// A word of letters and digits this long is taken for a key, wherever it came from.
const OPAQUE: usize = 40;
const MAX_FILE: u64 = 64 << 10;

/// The name of a command, flag or variable, up to anything that may be a value typed into it.
pub(super) fn label(name: &str) -> String {
    name.chars().take_while(|c| c.is_alphanumeric() || "-_.+".contains(*c)).take(64).collect()
}

/// The values that a plugin's stderr must not give away.
#[derive(Default)]
pub(super) struct Secrets {
    whole: HashSet<String>,
    in_part: Vec<String>,
    words: HashSet<String>,
}

impl Secrets {
    /// Something the plugin was given or printed: blanked whole, line by line, and in fragments.
    pub fn add(&mut self, value: &str) {
        self.whole.extend(value.lines().map(one_line).filter(|line| line.contains(char::is_alphanumeric)));
        self.in_part.push(one_line(value));
    }

    /// The value in a command-line argument. The name of a long flag is no secret.
    pub fn add_argument(&mut self, arg: &str) {
        if let Some((_, value)) = arg.split_once('=') {
            self.add(value);
        }
        if !arg.starts_with("--") {
            self.add(arg);
            self.add(arg.strip_prefix('-').and_then(|short| short.get(1..)).unwrap_or_default());
        }
    }

    /// Each string in a JSON document, or each word of anything else.
    pub fn add_output(&mut self, output: &str) {
        self.add(output);
        let words = output.split(|c: char| c.is_whitespace() || "\"'=,".contains(c));
        self.whole.extend(words.filter(|word| word.len() >= SHORT).map(one_line));
    }

    /// Something the plugin could have read. Most such values are paths and settings that share words
    /// with error messages, so only the whole is blanked, and only if it is long enough to be a secret.
    pub fn add_ambient(&mut self, value: &str) {
        self.whole.extend(value.lines().map(one_line).filter(|line| line.len() >= SHORT));
    }

    /// The values in a small file of keys or settings, in any of the usual formats. It blocks.
    pub fn add_file(&mut self, path: &Path) {
        if !path.metadata().is_ok_and(|file| file.is_file() && file.len() <= MAX_FILE) {
            return;
        }
        let text = std::fs::read_to_string(path).unwrap_or_default();
        self.words.extend(words(&text).map(|(_, word)| word).filter(|word| is_odd(word)).map(Into::into));
        for field in text.split(['\n', ',']) {
            let value = field.split_once(['=', ':']).map_or("", |(_, value)| value);
            for text in [field, value] {
                self.add_ambient(text.trim_matches(|c: char| c.is_whitespace() || "\"'{}".contains(c)));
            }
        }
    }

    /// The end of `stderr` as one line, with every secret blanked.
    pub fn tail(&self, stderr: &[u8]) -> String {
        let skipped = stderr.len().saturating_sub(SEARCHED);
        let text = one_line(&String::from_utf8_lossy(&stderr[skipped..]));
        let mut hidden = self.find(&text);
        if skipped > 0 {
            // The cut may have left the end of a secret, too short to recognise.
            hidden.iter_mut().take(OPAQUE).for_each(|byte| *byte = true);
        }
        let mut shown = String::new();
        for (at, c) in text.char_indices() {
            if !hidden[at] {
                shown.push(c);
            } else if !shown.ends_with(BLANK) {
                shown.push_str(BLANK);
            }
        }
        match shown.ceil_char_boundary(shown.len().saturating_sub(SHOWN)) {
            0 => shown,
            start => format!("...{}", &shown[start..]),
        }
    }

    /// Which bytes of `text` belong to a secret. Marking them all first handles secrets that overlap.
    fn find(&self, text: &str) -> Vec<bool> {
        let mut hidden = vec![false; text.len()];
        for secret in self.whole.iter().filter(|secret| !secret.is_empty()) {
            for (start, _) in text.match_indices(secret) {
                let end = start + secret.len();
                let in_word = text[..start].ends_with(char::is_alphanumeric)
                    || text[end..].starts_with(char::is_alphanumeric);
                if secret.len() >= SHORT || !in_word {
                    hidden[start..end].fill(true);
                }
            }
        }

        for (at, word) in words(text).filter(|(_, word)| self.words.contains(*word)) {
            hidden[at..at + word.len()].fill(true);
        }

        let mut fragments: HashMap<&[u8], Vec<usize>> = HashMap::new();
        for (at, fragment) in text.as_bytes().windows(FRAGMENT).enumerate() {
            fragments.entry(fragment).or_default().push(at);
        }
        for fragment in self.in_part.iter().flat_map(|secret| secret.as_bytes().windows(FRAGMENT)) {
            for at in fragments.remove(fragment).unwrap_or_default() {
                hidden[at..at + FRAGMENT].fill(true);
            }
        }

        let mut at = 0;
        for word in text.as_bytes().split(|byte| !byte.is_ascii_alphanumeric() && !b"+_-".contains(byte)) {
            if word.len() >= OPAQUE && word.iter().any(u8::is_ascii_digit) {
                hidden[at..at + word.len()].fill(true);
            }
            at += word.len() + 1;
        }
        hidden
    }
}

/// What stands between the punctuation of any settings format, and where.
fn words(text: &str) -> impl Iterator<Item = (usize, &str)> {
    let parts = text.split(|c: char| c.is_ascii_whitespace() || "\"'`=,:;@&#<>()[]{}".contains(c));
    parts.scan(0, |at, part| Some((std::mem::replace(at, *at + part.len() + 1), part.trim_end_matches('.'))))
}

/// Whether a word is unlike those of a message, and so can be blanked wherever it stands.
fn is_odd(word: &str) -> bool {
    word.len() >= SHORT && word.chars().skip(1).any(|c| !c.is_lowercase() && !"-_./".contains(c))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tail(add: impl FnOnce(&mut Secrets), stderr: &str) -> String {
        let mut secrets = Secrets::default();
        add(&mut secrets);
        secrets.tail(stderr.as_bytes())
    }

    #[test]
    fn control_characters_go_and_cannot_hide_a_secret() {
        let stderr = "\x1b[31merror:\x1b[0m\r\n\tbad\0 hun\x1b[1mter\u{202e}2\x07\n";
        assert_eq!(tail(|secrets| secrets.add("hunter2"), stderr), "error: bad ***");
    }

    #[test]
    fn short_values_are_blanked_only_as_words() {
        let args = ["--profile", "dev", "--pin=12", "-phunter2"];
        let add = |secrets: &mut Secrets| args.iter().for_each(|arg| secrets.add_argument(arg));
        let said = tail(add, "--profile (dev) on device 123, pin 12, password hunter2");
        assert_eq!(said, "--profile (***) on device 123, pin ***, password ***");
    }

    #[test]
    fn overlapping_and_truncated_secrets_are_blanked() {
        let add =
            |secrets: &mut Secrets| ["abcdefgh", "efghijkl"].iter().for_each(|value| secrets.add(value));
        assert_eq!(tail(add, "x abcdefghijkl y"), "x *** y");
        assert_eq!(tail(|secrets| secrets.add("correct-horse-battery"), "got correct-horse-b…"), "got ***…");
        assert_eq!(tail(|secrets| secrets.add_output(r#"{"token":"s3cr3t"}"#), "made s3cr3t"), "made ***");
        assert_eq!(tail(|_| {}, &format!("key {} refused", "a1".repeat(20))), "key *** refused");
    }

    #[test]
    fn only_a_bounded_end_is_shown() {
        let said = tail(|_| {}, &format!("{}the cause", "é ".repeat(100_000)));
        assert!(said.starts_with("...") && said.ends_with("the cause") && said.len() <= SHOWN + 3, "{said}");
    }

    #[test]
    fn a_secret_across_the_cut_is_not_shown() {
        let stderr = format!("hunter2{}", " ".repeat(SEARCHED - 4));
        assert_eq!(tail(|secrets| secrets.add("hunter2"), &stderr), "***");
    }
}
