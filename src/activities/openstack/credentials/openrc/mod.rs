//! Works out which variables an openrc file would set, without running it.
//!
//! We follow assignments, `unset`, `read`, and tests of text. What only running a program could
//! tell stays unknown.

mod commands;
mod control_flow;
mod expansion;

use std::collections::BTreeMap;

use brush_parser::{ParseError, Parser, ParserOptions};

/// Real files are under 2 KiB. The parser recurses, and takes long over deep nesting.
const MAX_BYTES: usize = 64 << 10;
const MAX_BRACKETS: usize = 12;

/// A variable's text, or why it cannot be known. The reason quotes no value.
pub type Value = Result<String, String>;
/// Whether a command would succeed, if that can be known.
type Success = Option<bool>;

struct Shell {
    variables: BTreeMap<String, Value>,
    /// The shell is in a branch that may or may not be taken.
    is_in_doubt: bool,
    /// The first line that spoils the whole file, and why.
    refusal: Option<(usize, &'static str)>,
}

/// Returns every variable as it is at the file's end. An error begins with its line, if known.
pub fn variables(
    text: &str,
    environment: BTreeMap<String, String>,
) -> Result<BTreeMap<String, Value>, String> {
    if text.len() > MAX_BYTES || deepest_nesting(text) > MAX_BRACKETS {
        return Err("is too large or too deeply nested for an openrc file".into());
    }
    let program = Parser::new(text.as_bytes(), &ParserOptions::default())
        .parse_program()
        .map_err(|error| describe_parse_error(&error, text))?;
    let variables = environment
        .into_iter()
        .map(|(name, value)| (name, Ok(value)))
        .collect();
    let mut shell = Shell {
        variables,
        is_in_doubt: false,
        refusal: None,
    };
    for list in &program.complete_commands {
        shell.run_list(list);
    }
    if let Some((line, why)) = shell.refusal {
        return Err(format!("line {line}: {why}"));
    }
    Ok(shell.variables)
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
    format!("{place}a shell could not read it; check its quotes, and put each value in single ones")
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
