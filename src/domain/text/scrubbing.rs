//! Makes text from outside fit to store, log and show.

use std::{collections::HashSet, sync::LazyLock};

use regex::{Captures, Regex};

const MAX_CHARS: usize = 1500;
const MAX_LOG_LINE_CHARS: usize = 300;
const REDACTED: &str = "[redacted]";
/// Shared runs shorter than this are usually ordinary words, which a reader needs.
const MIN_SHARED_RUN: usize = 12;
const MIN_SECRET_WORD: usize = 6;
const LONG_BASE64: &str = "[A-Za-z0-9+/]{60,}=*";
const MAX_WORD_IN_A_PLAIN_LINK: usize = 15;
const COMMIT_DIGITS: usize = 40;

static KEY_MATERIAL: LazyLock<Regex> = LazyLock::new(|| {
    let pem = r"(?s)-----BEGIN [A-Z ]*PRIVATE KEY-----.*?(-----END [A-Z ]*-----|\z)";
    let join_token = r"\b[a-z0-9]{6}\.[a-z0-9]{16}\b";
    let web_token = r"\beyJ[\w-]{10,}\.[\w.-]+";
    Regex::new(&format!("{pem}|{join_token}|{web_token}")).expect("the pattern is valid")
});

/// A link's path can pass for base64, slashes and all. Its query is no part of `link`, since that is
/// where links carry their secrets.
static LINK_OR_BASE64: LazyLock<Regex> = LazyLock::new(|| {
    let link = r"(https?://[\w.-]+|[\w-]+(\.[\w-]+)+)(:\d+)?/[\w./%~@:+-]*(#[\w./-]*)?";
    Regex::new(&format!("(?<link>{link})|{LONG_BASE64}")).expect("the pattern is valid")
});
static BASE64: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(LONG_BASE64).expect("the pattern is valid"));

static TERMINAL_ESCAPE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\x1b\[[0-9;?]*[A-Za-z]").expect("the pattern is valid"));

#[derive(Clone, Copy, PartialEq, Eq)]
enum Links {
    KeepAll,
    KeepPlain,
}

/// One bounded line, with no control characters and nothing that looks like a key.
pub fn scrub(text: &str) -> String {
    let line = one_line(text, Links::KeepPlain);
    match line.char_indices().nth(MAX_CHARS) {
        Some((end, _)) => format!("{}…", &line[..end]),
        None => line,
    }
}

/// As `scrub`, for words that a person has written for others to read. It does not shorten them.
pub fn scrub_keeping_links(text: &str) -> String {
    one_line(text, Links::KeepAll)
}

/// The end of a command's output, scrubbed.
pub fn last_lines(output: &str, max_chars: usize) -> String {
    let line = one_line(output, Links::KeepPlain);
    match line.char_indices().rev().nth(max_chars) {
        Some((start, _)) => format!("…{}", &line[start..]),
        None => line,
    }
}

/// The end of a log, scrubbed line by line.
pub fn tail(log: &str, max_lines: usize) -> String {
    let shorten = |line: &String| line.chars().take(MAX_LOG_LINE_CHARS).collect();
    let kept: Vec<String> = log_lines(log, max_lines).iter().map(shorten).collect();
    kept.join("\n")
}

/// As `tail`, for a log that is shown once and not stored, and so may keep long lines.
pub fn log_lines(log: &str, max_lines: usize) -> Vec<String> {
    let lines = clean_lines(log, Links::KeepPlain);
    let first_kept = lines.len().saturating_sub(max_lines);
    lines[first_kept..]
        .iter()
        .map(|line| line.chars().take(MAX_CHARS).collect())
        .collect()
}

/// `text` with a space for each character that a terminal would obey.
pub fn printable(text: &str) -> String {
    text.replace(|c| !is_printable(c), " ")
}

pub fn is_printable(c: char) -> bool {
    let reorders_text = matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    !c.is_control() && !reorders_text
}

/// Whether it holds only words, numbers and a commit's hash, and so no token.
fn is_plain_link(link: &str) -> bool {
    let is_commit =
        |word: &str| word.len() == COMMIT_DIGITS && link.contains(&format!("/commit/{word}"));
    link.split(|c: char| !c.is_ascii_alphanumeric())
        .all(|word| word.len() <= MAX_WORD_IN_A_PLAIN_LINK || is_commit(word))
}

fn one_line(text: &str, links: Links) -> String {
    clean_lines(text, links).join(" | ")
}

fn clean_lines(text: &str, links: Links) -> Vec<String> {
    let text = TERMINAL_ESCAPE.replace_all(text, "");
    let text = KEY_MATERIAL.replace_all(&text, REDACTED);
    let text = LINK_OR_BASE64.replace_all(&text, |found: &Captures| {
        match found.name("link").map(|link| link.as_str()) {
            Some(link) if links == Links::KeepAll || is_plain_link(link) => link.into(),
            Some(link) => BASE64.replace_all(link, REDACTED).into_owned(),
            None => REDACTED.into(),
        }
    });
    text.lines()
        .map(str::trim)
        .filter(|line| !line.is_empty())
        .map(printable)
        .collect()
}

/// Redacts whatever `output` repeats from `secret`: any long run of the secret's bytes, and any
/// of the secret's words that has a digit, as tokens and passwords do.
pub fn without_secret(output: &[u8], secret: &[u8]) -> String {
    if output.is_empty() {
        return String::new();
    }
    let mut hidden = vec![false; output.len()];
    let mut hide = |length: usize, is_secret: &dyn Fn(&[u8]) -> bool| {
        for (start, run) in output.windows(length).enumerate() {
            if is_secret(run) {
                hidden[start..start + length].fill(true);
            }
        }
    };

    let secret = secret.trim_ascii();
    let length = secret.len().clamp(1, MIN_SHARED_RUN);
    let printed: HashSet<_> = output.windows(length).collect();
    let shared: HashSet<_> = secret
        .windows(length)
        .filter(|run| printed.contains(run))
        .collect();
    hide(length, &|run| shared.contains(run));

    let words: HashSet<_> = secret
        .split(|byte| !byte.is_ascii_alphanumeric())
        .filter(|word| word.len() < MIN_SHARED_RUN && word.iter().any(u8::is_ascii_digit))
        .collect();
    for length in MIN_SECRET_WORD..MIN_SHARED_RUN {
        hide(length, &|run| words.contains(run));
    }

    let mut shown = Vec::with_capacity(output.len());
    for (index, &byte) in output.iter().enumerate() {
        if !hidden[index] {
            shown.push(byte);
        } else if index == 0 || !hidden[index - 1] {
            shown.extend_from_slice(REDACTED.as_bytes());
        }
    }
    String::from_utf8_lossy(&shown).into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn scrubbing_removes_keys_and_terminal_codes() {
        let pem =
            "a\n-----BEGIN OPENSSH PRIVATE KEY-----\nabc\n-----END OPENSSH PRIVATE KEY-----\nb";
        assert_eq!(scrub(pem), "a | [redacted] | b");
        assert_eq!(
            scrub(&format!("data '{}==' is bad", "Ab1/".repeat(30))),
            "data '[redacted]' is bad"
        );
        assert_eq!(scrub("\x1b[31mred\x1b[0m\x07\u{202e}!"), "red  !");
        assert_eq!(scrub(&"é ".repeat(5000)).chars().count(), MAX_CHARS + 1);
    }

    #[test]
    fn a_link_is_kept_whole_unless_it_may_hold_a_secret() {
        let hash = "0123456789abcdef".repeat(4);
        let commit = format!(
            "see https://github.com/acme/platform/commit/{}, please",
            &hash[..40]
        );
        let ticket = "https://jira.example.net/jira/software/projects/PLATFORM/boards/1234/backlog/issues?id=OPS-1";
        assert_eq!((scrub(&commit), scrub(ticket)), (commit, ticket.into()));

        let with_no_scheme = format!("github.com/acme/platform/commit/{}", &hash[..40]);
        assert_eq!(scrub(&with_no_scheme), with_no_scheme);

        let token_in_path = format!(
            "https://rancher.example.com/v3/import/{}_c.yaml",
            &hash[..54]
        );
        assert_eq!(
            scrub(&token_in_path),
            "https://rancher.example.[redacted]_c.yaml"
        );
        let diff = format!("https://git.example.com:8443/a/b/pull/12/files#diff-{hash}R7");
        assert_eq!(scrub_keeping_links(&diff), diff);
        assert_eq!(
            scrub_keeping_links(&format!("https://s3.example/a?signature={hash}")),
            "https://s3.example/a?signature=[redacted]"
        );
    }

    #[test]
    fn output_keeps_its_own_words_and_loses_the_secret() {
        let secret = b"kubeadm join --token abcdef.0123456789abcdef\npassword: hunter2\n";
        let output = b"error: kubeadm refused abcdef.0123456789abcdef, as did hunter2";
        assert_eq!(
            without_secret(output, secret),
            "error: kubeadm refused[redacted], as did [redacted]"
        );
        assert_eq!(without_secret(b"got tiny!", b"tiny\n"), "got [redacted]!");
        assert_eq!(without_secret(b"plain", b""), "plain");
    }
}
