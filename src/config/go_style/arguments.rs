//! Rewrites a Go-style command line into one that clap parses.

use std::ffi::{OsStr, OsString};

use clap::{Arg, Command};

use super::variables::{takes_blank, takes_provider_flags};

/// Doubles the dash of `-flag`, drops the provider's flags that are empty, and moves the subcommand
/// to the front.
pub fn normalise(command: &Command, arguments: Vec<OsString>) -> Vec<OsString> {
    let mut arguments = arguments.into_iter();
    let program = arguments.next();
    let mut normalised: Vec<OsString> = program.into_iter().collect();
    let mut subcommand: Option<&Command> = None;
    let mut blank_flags = Vec::new();
    while let Some(argument) = arguments.next() {
        let word = argument.to_str().unwrap_or_default();
        if word == "--" {
            normalised.push(argument);
            break;
        }
        if let Some(flag) = long_flag(word) {
            let arg = find_arg(command, subcommand, flag);
            let mut joined = OsString::from(format!("--{flag}"));
            // The value joins its flag, so that the value may begin with a dash.
            let needs_value = arg.is_some_and(takes_next_word) && !flag.contains('=');
            if needs_value && let Some(value) = arguments.next() {
                joined.push("=");
                joined.push(value);
            }
            if has_blank_value(&joined) && arg.is_some_and(|arg| !takes_blank(arg)) {
                blank_flags.push(joined.clone());
            }
            normalised.push(joined);
        } else if subcommand.is_none()
            && let Some(found) = command.find_subcommand(word)
            && !normalised.iter().any(|earlier| earlier == "help")
        {
            subcommand = Some(found);
            normalised.insert(1, argument);
        } else {
            normalised.push(argument);
        }
    }
    // In other subcommands a blank is an error, since a filter that vanished would widen its order.
    if subcommand.is_none_or(takes_provider_flags) {
        normalised.retain(|argument| !blank_flags.contains(argument));
    }
    normalised.extend(arguments);
    normalised
}

/// What follows the dashes of `--flag` or `-flag`. A single letter is a short flag.
fn long_flag(word: &str) -> Option<&str> {
    let flag = word.strip_prefix("--").or(word.strip_prefix('-'))?;
    (flag.len() > 1).then_some(flag)
}

/// A flag may come before its subcommand, so the search ends with every subcommand.
fn find_arg<'a>(
    command: &'a Command,
    subcommand: Option<&'a Command>,
    flag: &str,
) -> Option<&'a Arg> {
    let name = flag.split('=').next();
    subcommand
        .into_iter()
        .chain([command])
        .chain(command.get_subcommands())
        .flat_map(Command::get_arguments)
        .find(|arg| arg.get_long() == name)
}

fn takes_next_word(arg: &Arg) -> bool {
    arg.get_action().takes_values() && !arg.is_require_equals_set()
}

fn has_blank_value(flag: &OsStr) -> bool {
    let text = flag.to_str().unwrap_or_default();
    text.split_once('=')
        .is_some_and(|(_, value)| value.is_empty())
}
