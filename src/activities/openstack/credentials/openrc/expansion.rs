//! Expands a shell word: its quotes, its escapes and its variables.

use std::panic::catch_unwind;

use brush_parser::{
    ParserOptions,
    word::{
        self, Parameter, ParameterExpr, ParameterTestType, TildeExpr, WordPiece,
        WordPieceWithSource,
    },
};

use super::{MAX_EXPANDED_BYTES, Shell, TOO_COMPLEX, Value};

const NEEDS_SHELL: &str = "needs a shell to work it out, and the file is never run";
/// The message does not name the variable. In a password that lacks its single quotes, the name is
/// part of the secret.
pub const UNSET: &str =
    "is not set; set it, or put a value that has a $ of its own in single quotes";

impl Shell {
    pub(super) fn expand(&mut self, word: &str) -> Value {
        // The parser panics at a word such as `~99999999999999999999`.
        let parsed = catch_unwind(|| word::parse(word, &ParserOptions::default()).ok());
        let pieces = parsed.ok().flatten().ok_or(NEEDS_SHELL)?;
        self.expand_pieces(&pieces)
    }

    fn expand_pieces(&mut self, pieces: &[WordPieceWithSource]) -> Value {
        let text_of = |piece: &WordPieceWithSource| match &piece.piece {
            WordPiece::Text(text) | WordPiece::SingleQuotedText(text) => Ok(text.clone()),
            WordPiece::AnsiCQuotedText(text) if !text.contains('\\') => Ok(text.clone()),
            WordPiece::EscapeSequence(escaped) => Ok(escaped[1..].replace('\n', "")),
            WordPiece::DoubleQuotedSequence(pieces) => self.expand_pieces(pieces),
            WordPiece::TildeExpansion(TildeExpr::Home) => self.expand("$HOME"),
            WordPiece::ParameterExpansion(expression) => self.expand_parameter(expression),
            _ => Err(NEEDS_SHELL.into()),
        };
        pieces.iter().map(text_of).collect()
    }

    fn expand_parameter(&mut self, expression: &ParameterExpr) -> Value {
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
                self.look_up(parameter, &ParameterTestType::Unset)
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
                    .look_up(parameter, test_type)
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
                let Some(given) = self.look_up(parameter, test_type) else {
                    return Ok(String::new());
                };
                given.and_then(|_| self.expand(alternative_value.as_deref().unwrap_or_default()))
            }
            _ => Err(NEEDS_SHELL.into()),
        }
    }

    /// `None` if the parameter counts as unset.
    fn look_up(&mut self, parameter: &Parameter, test: &ParameterTestType) -> Option<Value> {
        let value = match parameter {
            Parameter::Named(name) => self.variables.get(name)?,
            // The file is given no arguments.
            Parameter::Positional(1..) => return None,
            _ => return Some(Err(NEEDS_SHELL.into())),
        };
        self.expanded_bytes += value.as_ref().map_or(0, String::len);
        if self.expanded_bytes > MAX_EXPANDED_BYTES {
            return Some(Err(TOO_COMPLEX.into()));
        }
        let counts_as_unset =
            matches!(test, ParameterTestType::UnsetOrNull) && value.as_deref() == Ok("");
        (!counts_as_unset).then(|| value.clone())
    }
}
