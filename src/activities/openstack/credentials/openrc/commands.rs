//! Follows the simple commands of an openrc file: assignments, `export`, `unset`, `test` and so on.

use std::sync::LazyLock;

use brush_parser::ast::{
    Assignment, AssignmentName, AssignmentValue, CommandPrefixOrSuffixItem as Item, SimpleCommand,
};
use regex::Regex;

use super::{Shell, Success, Value, expansion::UNSET};

/// Text that we cannot see could set any variable.
const RUNS_UNSEEN_TEXT: &str = "it runs another file or `eval`, which only a shell can follow; \
    put those settings in this file, or source it and leave out --os-credentials";
/// A shell would skip the line, and the setting would be lost.
const HAS_HIDDEN_CHARACTER: &str = "it has a no-break space or another hidden character, as a web \
    page or a terminal leaves; type the line again";

/// Control and format characters, and every space but the plain one.
static HIDDEN_CHARACTER: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"[\p{Cc}\p{Cf}\p{Zs}--\x20]").expect("it is valid"));

/// Whether a hidden character in a command's name keeps the line from doing what it seems to do.
fn is_spoiled(name: &str, words: &[&str]) -> bool {
    let line = format!("{name} {}", words.join(" "));
    let as_seen = HIDDEN_CHARACTER.replace_all(&line, " ");
    let seems_to_set_nothing = as_seen
        .split_whitespace()
        .next()
        .is_none_or(|first| first.starts_with('#') || first == "echo");
    HIDDEN_CHARACTER.is_match(name) && !seems_to_set_nothing
}

impl Shell {
    pub(super) fn run_command(&mut self, command: &SimpleCommand) -> Success {
        let Some(name) = &command.word_or_name else {
            self.assign_all(command.prefix.iter().flat_map(|prefix| &prefix.0));
            return Some(true);
        };
        let items = command.suffix.as_ref().map_or(&[][..], |suffix| &suffix.0);
        let words = items.iter().filter_map(|item| match item {
            Item::Word(word) | Item::AssignmentWord(_, word) => Some(word.value.as_str()),
            _ => None,
        });
        let words: Vec<_> = words.collect();
        let line = name.loc.as_ref().map_or(1, |span| span.start.line);
        match (name.value.as_str(), &words[..]) {
            ("export" | "declare" | "typeset" | "readonly", _) => self.export(items, line),
            ("unset", names) => {
                for name in names {
                    self.set(name, None, line);
                }
            }
            ("read", [.., name]) => {
                self.set(name, Some(Err("is asked for at a prompt".into())), line)
            }
            // The words are expanded, which is how `: "${NAME:=default}"` sets a variable.
            (":" | "true", words) => {
                for word in words {
                    drop(self.expand(word));
                }
            }
            ("echo" | "printf", _) => {}
            ("source" | "." | "eval", _) => self.refuse(line, RUNS_UNSEEN_TEXT),
            ("[", [words @ .., "]"]) | ("test", words) => return self.test(words),
            (name, words) if is_spoiled(name, words) => self.refuse(line, HAS_HIDDEN_CHARACTER),
            _ => return None,
        }
        Some(true)
    }

    fn refuse(&mut self, line: usize, why: &'static str) {
        self.refusal.get_or_insert((line, why));
    }

    fn export(&mut self, items: &[Item], line: usize) {
        // The shell expands every word before it sets any variable.
        let mut assigned = Vec::new();
        for item in items {
            match item {
                Item::AssignmentWord(assignment, _) => {
                    assigned.extend(self.evaluate_assignment(assignment))
                }
                // As in `export "NAME=value"`.
                Item::Word(word) => {
                    let text = self.expand(&word.value).unwrap_or_default();
                    if let Some((name, value)) = text.split_once('=') {
                        assigned.push((name.into(), Ok(value.into())));
                    }
                }
                _ => {}
            }
        }
        for (name, value) in assigned {
            if HIDDEN_CHARACTER.is_match(&name) {
                self.refuse(line, HAS_HIDDEN_CHARACTER);
            }
            self.set(&name, Some(value), line);
        }
    }

    fn assign_all<'a>(&mut self, items: impl Iterator<Item = &'a Item>) {
        for item in items {
            if let Item::AssignmentWord(assignment, _) = item
                && let Some((name, value)) = self.evaluate_assignment(assignment)
            {
                self.set(&name, Some(value), assignment.loc.start.line);
            }
        }
    }

    fn evaluate_assignment(&mut self, assignment: &Assignment) -> Option<(String, Value)> {
        let (AssignmentName::VariableName(name), AssignmentValue::Scalar(word)) =
            (&assignment.name, &assignment.value)
        else {
            return None;
        };
        let before = if assignment.append {
            format!("${{{name}-}}")
        } else {
            String::new()
        };
        Some((name.clone(), self.expand(&(before + &word.value))))
    }

    /// `None` unsets the variable.
    fn set(&mut self, name: &str, value: Option<Value>, line: usize) {
        let value = match value {
            _ if self.is_in_doubt && value.as_ref() != self.variables.get(name) => {
                Err("depends on a test that only a shell can make".into())
            }
            Some(value) => value,
            None => {
                self.variables.remove(name);
                return;
            }
        };
        let with_line = |why: String| {
            if why.starts_with("line ") {
                why
            } else {
                format!("line {line}: {name} {why}")
            }
        };
        self.variables.insert(name.into(), value.map_err(with_line));
    }

    pub(super) fn test(&mut self, words: &[&str]) -> Success {
        let mut text = |word: &str| match self.expand(word) {
            Err(why) if why.ends_with(UNSET) => Some(String::new()),
            other => other.ok(),
        };
        match *words {
            ["!", ref rest @ ..] => self.test(rest).map(|success| !success),
            ["-z", word] => Some(text(word)?.is_empty()),
            ["-n", word] | [word] => Some(!text(word)?.is_empty()),
            [left, "=" | "==", right] => Some(text(left)? == text(right)?),
            [left, "!=", right] => Some(text(left)? != text(right)?),
            _ => None,
        }
    }
}
