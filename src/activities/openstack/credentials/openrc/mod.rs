//! Works out which variables an openrc file would set, without running it.
//!
//! We follow assignments, `unset`, `read`, and tests of text. What only running a program could
//! tell stays unknown.

mod commands;
mod control_flow;
mod expansion;

use std::{collections::BTreeMap, panic::catch_unwind, sync::LazyLock};

use brush_parser::{ParseError, Parser, ParserOptions, ast::Program};
use regex::Regex;

/// Real files are under 2 KiB. The parser recurses, and takes long over deep nesting.
const MAX_BYTES: usize = 64 << 10;
const MAX_BRACKETS: usize = 12;
/// Only the parser can tell how deep these go, so each counts as a level.
const MAX_OPENERS: usize = 200;
/// `A=$A$A` doubles a value with each line.
const MAX_EXPANDED_BYTES: usize = 1 << 20;

const TOO_COMPLEX: &str = "is too large or too deeply nested for an openrc file; \
    keep only the lines that set OS_* variables";
const UNREADABLE: &str =
    "a shell could not read it; check its quotes, and put each value in single ones";

/// What may open a level of nesting. A plain `${NAME}` does not.
static OPENER: LazyLock<Regex> = LazyLock::new(|| {
    let keyword = r"\b(if|while|until|for|case|select|function|coproc)\b";
    let operator = r"[!(\[]|\{\w*[^\w}]|&&|\|\|";
    Regex::new(&format!("{keyword}|{operator}")).expect("it is valid")
});

/// A variable's text, or why it cannot be known. The reason quotes no value.
pub type Value = Result<String, String>;
/// Whether a command would succeed, if that can be known.
type Success = Option<bool>;

struct Shell {
    variables: BTreeMap<String, Value>,
    /// The shell is in a branch that may or may not be taken.
    is_in_doubt: bool,
    /// How much text its variables have stood for so far.
    expanded_bytes: usize,
    /// The first line that spoils the whole file, and why.
    refusal: Option<(usize, &'static str)>,
}

/// Returns every variable as it is at the file's end. An error begins with its line, if known.
pub fn variables(
    text: &str,
    environment: BTreeMap<String, String>,
) -> Result<BTreeMap<String, Value>, String> {
    if text.len() > MAX_BYTES
        || deepest_nesting(text) > MAX_BRACKETS
        || OPENER.find_iter(text).count() > MAX_OPENERS
    {
        return Err(TOO_COMPLEX.into());
    }
    let program = parse(text)?;
    let variables = environment
        .into_iter()
        .map(|(name, value)| (name, Ok(value)))
        .collect();
    let mut shell = Shell {
        variables,
        is_in_doubt: false,
        expanded_bytes: 0,
        refusal: None,
    };
    for list in &program.complete_commands {
        shell.run_list(list);
    }
    if shell.expanded_bytes > MAX_EXPANDED_BYTES {
        return Err(TOO_COMPLEX.into());
    }
    if let Some((line, why)) = shell.refusal {
        return Err(format!("line {line}: {why}"));
    }
    Ok(shell.variables)
}

fn parse(text: &str) -> Result<Program, String> {
    // The parser loops for ever if its input ends on a line with `<<''`. A backslash may take the
    // first line break.
    let ended_text = format!("{text}\n\n");
    // It also panics at some nonsense, such as `99999999999>file`.
    catch_unwind(|| Parser::new(ended_text.as_bytes(), &ParserOptions::default()).parse_program())
        .map_err(|_| UNREADABLE)?
        .map_err(|error| describe_parse_error(&error, text))
}

fn describe_parse_error(error: &ParseError, text: &str) -> String {
    let place = match error {
        ParseError::ParsingNear(position)
        | ParseError::Tokenizing {
            position: Some(position),
            ..
        } => {
            format!("line {}: ", position.line.min(text.lines().count()))
        }
        _ => String::new(),
    };
    format!("{place}{UNREADABLE}")
}

fn deepest_nesting(text: &str) -> usize {
    let mut depth = 0_usize;
    let mut deepest = 0;
    for character in text.chars() {
        match character {
            '(' | '{' => depth += 1,
            ')' | '}' => depth = depth.saturating_sub(1),
            _ => {}
        }
        deepest = depth.max(deepest);
    }
    deepest
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_may_end_on_the_line_that_begins_a_here_document_with_an_empty_tag() {
        for last_line in ["cat <<'' ", "cat <<\"\" \\", "cat <<'' # note"] {
            let read = variables(&format!("A=a\n{last_line}"), BTreeMap::new());
            assert_eq!(read.unwrap()["A"].as_deref(), Ok("a"), "{last_line}");
        }
        assert!(variables("A=$(cat <<'' ", BTreeMap::new()).is_err());
    }

    #[test]
    fn nothing_that_nests_or_doubles_exhausts_the_stack_or_the_memory() {
        let nested = [
            ("", "if true; then ", ":;", " fi;"),
            ("", "while true; do ", ":;", " done;"),
            ("", "{ echo '}'; ", ":;", " };"),
            ("test ", "! ", "a", ""),
            ("A=", "${B:-'}'", "a", "}"),
        ];
        for (start, open, middle, close) in nested {
            let read = |depth| {
                let text = [start, &open.repeat(depth), middle, &close.repeat(depth)].concat();
                variables(&text, BTreeMap::new()).err()
            };
            assert_eq!(read(MAX_OPENERS), None, "{open}");
            assert_eq!(read(3000).as_deref(), Some(TOO_COMPLEX), "{open}");
        }
        let doubling = format!("A=a\n{}", "A=$A$A\n".repeat(64));
        assert_eq!(
            variables(&doubling, BTreeMap::new()),
            Err(TOO_COMPLEX.into())
        );
        assert!(variables(&"A=${B}\n".repeat(3000), BTreeMap::new()).is_ok());
    }
}
