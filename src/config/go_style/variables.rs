//! Lets a `BIGFLEET_OVH_*` variable set each flag.

use std::{collections::BTreeMap, env, ffi::OsStr, path};

use clap::{Arg, ArgAction, ArgMatches, Command, builder::BoolishValueParser, parser::ValueSource};

/// The subcommands that take the provider's own flags.
const PROVIDER_COMMANDS: [&str; 4] = ["doctor", "init", "import", "export"];
/// In any other subcommand, only these flags have variables. They say where the provider is.
const LOCATING_FLAGS: [&str; 4] = ["addr", "provider", "admin-addr", "admin-token-file"];
/// These flags say what one run of a command does, which no variable should decide unseen.
const NEVER_FROM_VARIABLES: [&str; 7] = [
    "dry-run",
    "force",
    "format",
    "output",
    "dir",
    "make-key-pair",
    "make-security-group",
];

/// Values by their flag's name.
pub type Settings = BTreeMap<String, String>;

/// Gives each flag its variable, lets a switch take `=true`, and lets the last of a repeated flag
/// win.
pub fn adapt(command: Command) -> Command {
    adapt_flags(command, is_provider_setting).mut_subcommands(|subcommand| {
        if takes_provider_flags(&subcommand) {
            adapt_flags(subcommand, is_provider_setting)
        } else {
            adapt_flags(subcommand, is_locating_flag)
                .mut_subcommands(|nested| adapt_flags(nested, is_locating_flag))
        }
    })
}

pub fn variable_of(flag: &str) -> String {
    format!("BIGFLEET_OVH_{}", flag.to_uppercase().replace('-', "_"))
}

/// The provider's flags that a subcommand was given. Paths become absolute, so that they hold from
/// any folder.
pub fn given_settings(provider: &Command, matches: &ArgMatches) -> Settings {
    let mut settings = Settings::new();
    for arg in provider.get_arguments() {
        if let Some(flag) = arg.get_long()
            && let Some(value) = given_value(arg, matches)
        {
            settings.insert(flag.into(), value);
        }
    }
    settings
}

pub fn takes_provider_flags(subcommand: &Command) -> bool {
    PROVIDER_COMMANDS.contains(&subcommand.get_name())
}

/// For these flags an empty value means "off" or "the project's own". For any other flag it means
/// "not given".
pub fn takes_blank(arg: &Arg) -> bool {
    matches!(
        arg.get_long(),
        Some("metrics-addr" | "admin-addr" | "network")
    )
}

fn is_provider_setting(flag: &str) -> bool {
    !NEVER_FROM_VARIABLES.contains(&flag)
}

fn is_locating_flag(flag: &str) -> bool {
    LOCATING_FLAGS.contains(&flag)
}

fn adapt_flags(command: Command, has_variable: fn(&str) -> bool) -> Command {
    command.args_override_self(true).mut_args(|arg| {
        let flag = arg.get_long().unwrap_or_default().to_owned();
        if !flag.is_empty() && has_variable(&flag) {
            with_variable(with_boolean_value(arg), &flag)
        } else {
            arg
        }
    })
}

/// Lets a switch take `=true` or `=false`. Any other flag stays as it is.
fn with_boolean_value(arg: Arg) -> Arg {
    let default = match arg.get_action() {
        ArgAction::SetTrue => "false",
        ArgAction::SetFalse => "true",
        _ => return arg,
    };
    arg.action(ArgAction::Set)
        .value_parser(BoolishValueParser::new())
        .hide_possible_values(true)
        .num_args(0..=1)
        .require_equals(true)
        .default_missing_value("true")
        .default_value(default)
        .value_name("BOOL")
}

fn with_variable(arg: Arg, flag: &str) -> Arg {
    let variable = variable_of(flag);
    let is_blank = env::var_os(&variable).is_some_and(|value| value.is_empty());
    if is_blank && !takes_blank(&arg) {
        arg
    } else {
        arg.env(variable).hide_env_values(true)
    }
}

fn given_value(arg: &Arg, matches: &ArgMatches) -> Option<String> {
    let id = arg.get_id().as_str();
    let Ok(Some(values)) = matches.try_get_raw(id) else {
        return None;
    };
    if matches.value_source(id)? == ValueSource::DefaultValue {
        return None;
    }
    let values: Vec<_> = values.map(|value| value_as_text(arg, value)).collect();
    Some(values.join(","))
}

fn value_as_text(arg: &Arg, value: &OsStr) -> String {
    let value_name = arg.get_value_names().unwrap_or_default().first();
    let is_path = value_name.is_some_and(|name| matches!(name.as_str(), "FILE" | "DIR" | "PATH"));
    if is_path && let Ok(absolute) = path::absolute(value) {
        return absolute.to_string_lossy().into_owned();
    }
    value.to_string_lossy().into_owned()
}
