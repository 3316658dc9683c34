//! Works out which variables an openrc file would set, without running it.
//!
//! It follows assignments, `unset`, `read`, and tests of text. What only running a program could tell stays unknown.

use std::collections::BTreeMap;

use brush_parser::{
    ParseError, Parser, ParserOptions,
    ast::{
        AndOr, Assignment, AssignmentName, AssignmentValue, Command,
        CommandPrefixOrSuffixItem as Item, CompoundCommand, CompoundList, ExtendedTestExpr,
        IfClauseCommand, Pipeline, SimpleCommand, UnaryPredicate,
    },
    word::{
        self, Parameter, ParameterExpr, ParameterTestType, TildeExpr, WordPiece,
        WordPieceWithSource,
    },
};

/// Real ones are under 2 KiB. The parser recurses, and takes long over deep nesting.
const MOST_BYTES: usize = 64 << 10;
const MOST_BRACKETS: usize = 12;

/// A variable's text, or why it cannot be known. The reason quotes no value.
pub type Value = Result<String, String>;
/// Whether a command would succeed, if that can be known.
type Success = Option<bool>;

struct Shell {
    variables: BTreeMap<String, Value>,
    /// It is in a branch that may or may not be taken.
    is_in_doubt: bool,
    /// The first line that runs text which we cannot see, and which could set any variable.
    runs_unseen_text_at: Option<usize>,
}

/// Every variable at the file's end. An error begins with its line, if it has one.
pub fn variables(
    text: &str,
    environment: BTreeMap<String, String>,
) -> Result<BTreeMap<String, Value>, String> {
    if text.len() > MOST_BYTES || deepest_nesting(text) > MOST_BRACKETS {
        return Err("is too large or too deeply nested for an openrc file".into());
    }
    let program = Parser::new(text.as_bytes(), &ParserOptions::default()).parse_program().map_err(|error| {
        let place = match error {
            ParseError::ParsingNear(at) | ParseError::Tokenizing { position: Some(at), .. } => {
                format!("line {}: ", at.line.min(text.lines().count()))
            }
            _ => String::new(),
        };
        format!("{place}a shell could not read it; check its quotes, and put each value in single ones")
    })?;
    let variables = environment
        .into_iter()
        .map(|(name, value)| (name, Ok(value)))
        .collect();
    let mut shell = Shell {
        variables,
        is_in_doubt: false,
        runs_unseen_text_at: None,
    };
    for list in &program.complete_commands {
        shell.list(list);
    }
    if let Some(line) = shell.runs_unseen_text_at {
        return Err(format!(
            "line {line}: it runs another file or `eval`, which only a shell can follow; put those settings in this \
             file, or source it and leave out --os-credentials"
        ));
    }
    Ok(shell.variables)
}

fn deepest_nesting(text: &str) -> usize {
    let depths = text.chars().scan(0_usize, |depth, c| {
        *depth = match c {
            '(' | '{' => *depth + 1,
            ')' | '}' => depth.saturating_sub(1),
            _ => *depth,
        };
        Some(*depth)
    });
    depths.max().unwrap_or(0)
}

impl Shell {
    fn list(&mut self, list: &CompoundList) -> Success {
        let mut success = Some(true);
        for chain in list.0.iter().map(|item| &item.0) {
            success = self.pipeline(&chain.first);
            for link in &chain.additional {
                let (runs_after, next) = match link {
                    AndOr::And(next) => (true, next),
                    AndOr::Or(next) => (false, next),
                };
                match success {
                    Some(success) if success != runs_after => {}
                    Some(_) => success = self.pipeline(next),
                    None => self.in_doubt(|shell| shell.pipeline(next)),
                }
            }
        }
        success
    }

    fn in_doubt(&mut self, branch: impl FnOnce(&mut Self) -> Success) {
        let was = std::mem::replace(&mut self.is_in_doubt, true);
        branch(self);
        self.is_in_doubt = was;
    }

    fn pipeline(&mut self, pipeline: &Pipeline) -> Success {
        let success = match &pipeline.seq[..] {
            [Command::Simple(command)] => self.command(command),
            [Command::Compound(command, _)] => self.compound(command),
            [Command::ExtendedTest(test, _)] => match &test.expr {
                ExtendedTestExpr::UnaryTest(UnaryPredicate::StringHasZeroLength, it) => {
                    self.test(&["-z", &it.value])
                }
                ExtendedTestExpr::UnaryTest(UnaryPredicate::StringHasNonZeroLength, it) => {
                    self.test(&[&it.value])
                }
                _ => None,
            },
            // The parts of a longer one run in shells of their own.
            _ => None,
        };
        success.map(|success| success != pipeline.bang)
    }

    fn compound(&mut self, command: &CompoundCommand) -> Success {
        let bodies: Vec<_> = match command {
            CompoundCommand::BraceGroup(group) => return self.list(&group.list),
            CompoundCommand::IfClause(clause) => return self.choose(clause),
            CompoundCommand::CaseClause(case) => case
                .cases
                .iter()
                .filter_map(|item| item.cmd.as_ref())
                .collect(),
            CompoundCommand::ForClause(clause) => vec![&clause.body.list],
            CompoundCommand::WhileClause(clause) | CompoundCommand::UntilClause(clause) => {
                vec![&clause.1.list]
            }
            _ => Vec::new(),
        };
        for body in bodies {
            self.in_doubt(|shell| shell.list(body));
        }
        None
    }

    fn choose(&mut self, clause: &IfClauseCommand) -> Success {
        let others = clause
            .elses
            .iter()
            .flatten()
            .map(|other| (other.condition.as_ref(), &other.body));
        let mut branches = [(Some(&clause.condition), &clause.then)]
            .into_iter()
            .chain(others);
        while let Some((condition, body)) = branches.next() {
            match condition.map_or(Some(true), |condition| self.list(condition)) {
                Some(true) => return self.list(body),
                Some(false) => {}
                None => {
                    for body in [body].into_iter().chain(branches.map(|(_, body)| body)) {
                        self.in_doubt(|shell| shell.list(body));
                    }
                    return None;
                }
            }
        }
        Some(true)
    }

    fn command(&mut self, command: &SimpleCommand) -> Success {
        let Some(name) = &command.word_or_name else {
            self.assign_all(command.prefix.iter().flat_map(|prefix| &prefix.0));
            return Some(true);
        };
        let items = command.suffix.as_ref().map_or(&[][..], |suffix| &suffix.0);
        let words = items.iter().filter_map(|item| match item {
            Item::Word(word) | Item::AssignmentWord(_, word) => Some(word.value.as_str()),
            _ => None,
        });
        let (words, line): (Vec<_>, _) = (
            words.collect(),
            name.loc.as_ref().map_or(1, |at| at.start.line),
        );
        match (name.value.as_str(), &words[..]) {
            ("export" | "declare" | "typeset" | "readonly", _) => self.export(items, line),
            ("unset", names) => names.iter().for_each(|name| self.set(name, None, line)),
            ("read", [.., name]) => {
                self.set(name, Some(Err("is asked for at a prompt".into())), line)
            }
            // Its words are expanded, which is how `: "${NAME:=default}"` sets one.
            (":" | "true", words) => words.iter().for_each(|word| drop(self.expand(word))),
            ("echo" | "printf", _) => {}
            ("source" | "." | "eval", _) => {
                self.runs_unseen_text_at = self.runs_unseen_text_at.or(Some(line))
            }
            ("[", [words @ .., "]"]) | ("test", words) => return self.test(words),
            _ => return None,
        }
        Some(true)
    }

    fn export(&mut self, items: &[Item], line: usize) {
        // The shell expands every word before it sets any variable.
        let mut assigned = Vec::new();
        for item in items {
            match item {
                Item::AssignmentWord(assignment, _) => assigned.extend(self.value_of(assignment)),
                // As in `export "NAME=value"`.
                Item::Word(word) => {
                    let text = self.expand(&word.value).unwrap_or_default();
                    assigned.extend(
                        text.split_once('=')
                            .map(|(name, value)| (name.into(), Ok(value.into()))),
                    );
                }
                _ => {}
            }
        }
        for (name, value) in assigned {
            self.set(&name, Some(value), line);
        }
    }

    fn assign_all<'a>(&mut self, items: impl Iterator<Item = &'a Item>) {
        for item in items {
            if let Item::AssignmentWord(assignment, _) = item
                && let Some((name, value)) = self.value_of(assignment)
            {
                self.set(&name, Some(value), assignment.loc.start.line);
            }
        }
    }

    fn value_of(&mut self, assignment: &Assignment) -> Option<(String, Value)> {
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

    /// `None` unsets it.
    fn set(&mut self, name: &str, value: Option<Value>, line: usize) {
        let value = match value {
            _ if self.is_in_doubt && value.as_ref() != self.variables.get(name) => {
                Err("depends on a test that only a shell can make".into())
            }
            Some(value) => value,
            None => return drop(self.variables.remove(name)),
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

    fn test(&mut self, words: &[&str]) -> Success {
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

    fn expand(&mut self, word: &str) -> Value {
        let pieces = word::parse(word, &ParserOptions::default()).map_err(|_| NEEDS_SHELL)?;
        self.join(&pieces)
    }

    fn join(&mut self, pieces: &[WordPieceWithSource]) -> Value {
        let text_of = |piece: &WordPieceWithSource| match &piece.piece {
            WordPiece::Text(text) | WordPiece::SingleQuotedText(text) => Ok(text.clone()),
            WordPiece::AnsiCQuotedText(text) if !text.contains('\\') => Ok(text.clone()),
            WordPiece::EscapeSequence(escaped) => Ok(escaped[1..].replace('\n', "")),
            WordPiece::DoubleQuotedSequence(pieces) => self.join(pieces),
            WordPiece::TildeExpansion(TildeExpr::Home) => self.expand("$HOME"),
            WordPiece::ParameterExpansion(expression) => self.parameter(expression),
            _ => Err(NEEDS_SHELL.into()),
        };
        pieces.iter().map(text_of).collect()
    }

    fn parameter(&mut self, expression: &ParameterExpr) -> Value {
        use ParameterExpr::{
            AssignDefaultValues, IndicateErrorIfNullOrUnset, UseAlternativeValue, UseDefaultValues,
        };
        match expression {
            // A shell would put nothing there, which is never what a credential means.
            ParameterExpr::Parameter {
                parameter,
                indirect: false,
            }
            | IndicateErrorIfNullOrUnset {
                parameter,
                indirect: false,
                ..
            } => {
                let unset = || Err(format!("needs a variable that {UNSET}"));
                self.given(parameter, &ParameterTestType::Unset)
                    .unwrap_or_else(unset)
            }
            UseDefaultValues {
                parameter,
                indirect: false,
                test_type,
                default_value,
            }
            | AssignDefaultValues {
                parameter,
                indirect: false,
                test_type,
                default_value,
            } => {
                let default = default_value.as_deref().unwrap_or_default();
                let value = self
                    .given(parameter, test_type)
                    .unwrap_or_else(|| self.expand(default));
                if let (AssignDefaultValues { .. }, Parameter::Named(name)) =
                    (expression, parameter)
                {
                    self.variables.insert(name.clone(), value.clone());
                }
                value
            }
            UseAlternativeValue {
                parameter,
                indirect: false,
                test_type,
                alternative_value,
            } => {
                let Some(given) = self.given(parameter, test_type) else {
                    return Ok(String::new());
                };
                given.and_then(|_| self.expand(alternative_value.as_deref().unwrap_or_default()))
            }
            _ => Err(NEEDS_SHELL.into()),
        }
    }

    fn given(&self, parameter: &Parameter, test: &ParameterTestType) -> Option<Value> {
        let value = match parameter {
            Parameter::Named(name) => self.variables.get(name)?,
            // The file is given no arguments.
            Parameter::Positional(1..) => return None,
            _ => return Some(Err(NEEDS_SHELL.into())),
        };
        let counts_as_unset =
            matches!(test, ParameterTestType::UnsetOrNull) && value.as_deref() == Ok("");
        (!counts_as_unset).then(|| value.clone())
    }
}

const NEEDS_SHELL: &str = "needs a shell to work it out, and the file is never run";
/// The variable is not named: in a password that lacks its single quotes, the name is part of the secret.
const UNSET: &str = "is not set; set it, or put a value that has a $ of its own in single quotes";
