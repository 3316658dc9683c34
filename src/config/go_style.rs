//! Takes flags as Go's `flag` package does, so that the Go provider's command lines go on working.

use std::{collections::BTreeMap, ffi::OsString, io, time::Duration};

use clap::{Arg, ArgAction, ArgMatches, Command, builder::BoolishValueParser, parser::ValueSource};
use tokio::net::TcpListener;

/// Those that take the provider's own flags.
const PROVIDER_COMMANDS: [&str; 4] = ["doctor", "init", "import", "export"];
/// Of the other commands' flags, those that say where the provider is.
const LOCATING_FLAGS: [&str; 4] = ["addr", "provider", "admin-addr", "admin-token-file"];
/// These say what one run of a command does, which no variable should decide unseen.
const NEVER_FROM_VARIABLES: [&str; 7] = [
    "dry-run",
    "force",
    "format",
    "output",
    "dir",
    "make-key-pair",
    "make-security-group",
];
const LONGEST_DURATION: Duration = Duration::from_hours(24 * 3650);

/// Gives flags their `BIGFLEET_OVH_*` variables and switches their `=true`, and lets the last of a repeated flag win.
pub fn adapt(command: Command) -> Command {
    let adapted = |command: Command, takes_all: bool| {
        command.args_override_self(true).mut_args(|arg| {
            let name = arg.get_long().unwrap_or_default().to_owned();
            let is_settable = if takes_all {
                !NEVER_FROM_VARIABLES.contains(&&*name)
            } else {
                LOCATING_FLAGS.contains(&&*name)
            };
            if is_settable && !name.is_empty() {
                from_variable(arg, &name)
            } else {
                arg
            }
        })
    };
    adapted(command, true).mut_subcommands(|command| {
        let takes_all = PROVIDER_COMMANDS.contains(&command.get_name());
        adapted(command, takes_all)
    })
}

pub fn variable_of(flag: &str) -> String {
    format!("BIGFLEET_OVH_{}", flag.to_uppercase().replace('-', "_"))
}

/// Values by their flag's name.
pub type Settings = BTreeMap<String, String>;

/// Those of the provider's flags that a subcommand was given, with paths that hold from any folder.
pub fn given_settings(provider: &Command, matches: &ArgMatches) -> Settings {
    let given = provider.get_arguments().filter_map(|arg| {
        let id = arg.get_id().as_str();
        let kind = arg.get_value_names().and_then(<[_]>::first);
        let values = matches.try_get_raw(id).ok()??;
        let is_path = kind.is_some_and(|kind| matches!(kind.as_str(), "FILE" | "DIR" | "PATH"));
        let whole = |value| {
            std::path::absolute(value)
                .ok()
                .filter(|_| is_path)
                .map_or(OsString::from(value), Into::into)
        };
        let values: Vec<_> = values
            .map(|value| whole(value).to_string_lossy().into_owned())
            .collect();
        (matches.value_source(id)? != ValueSource::DefaultValue)
            .then_some((arg.get_long()?.into(), values.join(",")))
    });
    given.collect()
}

fn from_variable(arg: Arg, name: &str) -> Arg {
    let variable = variable_of(name);
    let arg = match arg.get_action() {
        ArgAction::SetTrue | ArgAction::SetFalse => {
            let default = if matches!(arg.get_action(), ArgAction::SetTrue) {
                "false"
            } else {
                "true"
            };
            let arg = arg
                .action(ArgAction::Set)
                .value_parser(BoolishValueParser::new())
                .hide_possible_values(true);
            arg.num_args(0..=1)
                .require_equals(true)
                .default_missing_value("true")
                .default_value(default)
                .value_name("BOOL")
        }
        _ => arg,
    };
    let is_blank = std::env::var_os(&variable).is_some_and(|value| value.is_empty());
    if is_blank && !takes_blank(&arg) {
        arg
    } else {
        arg.env(variable).hide_env_values(true)
    }
}

/// For these an empty value means "off" or "the project's own". For all others it means "not given".
fn takes_blank(arg: &Arg) -> bool {
    matches!(
        arg.get_long(),
        Some("metrics-addr" | "admin-addr" | "network")
    )
}

/// Doubles the dash of `-flag`, drops the provider's flags that are empty, and moves the subcommand to the front.
pub fn normalise(command: &Command, arguments: Vec<OsString>) -> Vec<OsString> {
    let mut arguments = arguments.into_iter();
    let mut blanks = Vec::new();
    let (mut normal, mut chosen): (Vec<_>, Option<&Command>) =
        (arguments.next().into_iter().collect(), None);
    while let Some(argument) = arguments.next() {
        let word = argument.to_str().unwrap_or_default();
        if word == "--" {
            normal.push(argument);
            break;
        }
        let Some(flag) = word
            .strip_prefix("--")
            .or(word.strip_prefix('-'))
            .filter(|flag| flag.len() > 1)
        else {
            match command
                .find_subcommand(word)
                .filter(|_| chosen.is_none() && !normal.iter().any(|it| it == "help"))
            {
                Some(subcommand) => {
                    chosen = Some(subcommand);
                    normal.insert(1, argument);
                }
                None => normal.push(argument),
            }
            continue;
        };
        let name = flag.split('=').next();
        let mut places = chosen
            .into_iter()
            .chain([command])
            .chain(command.get_subcommands());
        let arg = places.find_map(|place| place.get_arguments().find(|arg| arg.get_long() == name));
        let takes_value =
            arg.is_some_and(|arg| arg.get_action().takes_values() && !arg.is_require_equals_set());
        let mut joined = OsString::from(format!("--{flag}"));
        // Joined, so that a value may begin with a dash.
        if let Some(value) = (takes_value && !flag.contains('='))
            .then(|| arguments.next())
            .flatten()
        {
            joined.extend([OsString::from("="), value]);
        }
        let is_blank = joined
            .to_str()
            .and_then(|joined| joined.split_once('='))
            .is_some_and(|(_, value)| value.is_empty());
        if is_blank && arg.is_some_and(|arg| !takes_blank(arg)) {
            blanks.push(joined.clone());
        }
        normal.push(joined);
    }
    // Elsewhere a blank is an error: a filter that vanished would widen its order.
    if chosen.is_none_or(|chosen| PROVIDER_COMMANDS.contains(&chosen.get_name())) {
        normal.retain(|argument| !blanks.contains(argument));
    }
    normal.extend(arguments);
    normal
}

pub fn duration(text: &str) -> Result<Duration, String> {
    let text = text.trim_start_matches('+').replace(['µ', 'μ'], "u");
    let parsed = humantime::parse_duration(&text)
        .ok()
        .filter(|duration| *duration <= LONGEST_DURATION);
    parsed.ok_or_else(|| "write a duration with its unit, such as 90s, 2m or 1h30m".into())
}

pub fn positive_duration(text: &str) -> Result<Duration, String> {
    Some(duration(text)?)
        .filter(|duration| duration.as_millis() > 0)
        .ok_or_else(|| "it must be 1ms or more".into())
}

pub fn address(text: &str) -> Result<String, String> {
    let has_port = text
        .rsplit_once(':')
        .is_some_and(|(_, port)| port.parse::<u16>().is_ok());
    if has_port && !text.contains('/') {
        Ok(text.into())
    } else {
        Err("write host:port, or :port for every interface".into())
    }
}

pub fn address_or_off(text: &str) -> Result<String, String> {
    if text.is_empty() {
        Ok(String::new())
    } else {
        address(text)
    }
}

/// With no host, on every interface of both families.
pub async fn listen(address: &str) -> io::Result<TcpListener> {
    if !address.starts_with(':') {
        return TcpListener::bind(address).await;
    }
    match TcpListener::bind(format!("[::]{address}")).await {
        Err(error) if error.kind() != io::ErrorKind::AddrInUse => {
            TcpListener::bind(format!("0.0.0.0{address}")).await
        }
        bound => bound,
    }
}

/// Where a client on this machine finds what listens at `address`.
pub fn dialable(address: &str) -> String {
    match address.rsplit_once(':') {
        Some(("" | "0.0.0.0" | "[::]", port)) => format!("127.0.0.1:{port}"),
        _ => address.into(),
    }
}

pub fn is_loopback(address: &str) -> bool {
    address.starts_with("localhost:")
        || address
            .parse::<std::net::SocketAddr>()
            .is_ok_and(|it| it.ip().is_loopback())
}
