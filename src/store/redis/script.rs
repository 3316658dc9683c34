//! Lua scripts with typed, named arguments and replies.
//!
//! A script is declared as a struct. Lua sees each field as `args.<field>`, and answers with JSON,
//! which is read into the script's reply type.

use redis::ScriptInvocation;
use serde::de::DeserializeOwned;

use super::{Link, Redis};
use crate::store::{FORMAT, Result, fields::from_json};

/// Stands before every script.
const COMMON_LUA: &str = include_str!("common.lua");

pub trait Script {
    type Reply: DeserializeOwned;

    fn lua() -> &'static redis::Script;
    fn write_arguments(&self, invocation: &mut ScriptInvocation<'_>);
}

/// Declares a script: its arguments, its reply, and its Lua files in the order in which they run.
macro_rules! script {
    (
        $(#[$doc:meta])*
        struct $name:ident<$life:lifetime> {
            $($(#[$field_doc:meta])* $field:ident: $type:ty,)+
        }
        reply: $reply:ty;
        lua: $files:expr;
    ) => {
        $(#[$doc])*
        struct $name<$life> {
            $($(#[$field_doc])* $field: $type,)+
        }

        impl<$life> $crate::store::redis::script::Script for $name<$life> {
            type Reply = $reply;

            fn lua() -> &'static ::redis::Script {
                use $crate::store::redis::script::{Argument, assemble};

                static LUA: std::sync::OnceLock<::redis::Script> = std::sync::OnceLock::new();
                let arguments = [$((stringify!($field), <$type as Argument>::LUA)),+];
                LUA.get_or_init(|| assemble(&arguments, &$files))
            }

            fn write_arguments(&self, invocation: &mut ::redis::ScriptInvocation<'_>) {
                $($crate::store::redis::script::Argument::write(&self.$field, invocation);)+
            }
        }
    };
}
pub(crate) use script;

/// Joins a script's files, under the line that names its arguments.
pub fn assemble(arguments: &[(&str, &str)], files: &[&str]) -> redis::Script {
    let mut named = Vec::new();
    for (position, (name, lua)) in (1_usize..).zip(arguments) {
        let value = lua.replace('@', &position.to_string());
        named.push(format!("{name} = {value}"));
    }
    let named = named.join(", ");
    let files = files.join("\n");
    redis::Script::new(&format!(
        "local FORMAT = '{FORMAT}'\n{COMMON_LUA}\nlocal args = {{ {named} }}\n{files}"
    ))
}

/// A type that a script can take.
pub trait Argument {
    /// How Lua reads it. `@` stands for its position.
    const LUA: &'static str;

    fn write(&self, invocation: &mut ScriptInvocation<'_>);
}

macro_rules! plain_arguments {
    ($($type:ty => $lua:literal;)+) => {$(
        impl Argument for $type {
            const LUA: &'static str = $lua;

            fn write(&self, invocation: &mut ScriptInvocation<'_>) {
                invocation.arg(self);
            }
        }
    )+};
}

plain_arguments! {
    &str => "ARGV[@]";
    &[u8] => "ARGV[@]";
    u64 => "tonumber(ARGV[@])";
    usize => "tonumber(ARGV[@])";
    bool => "ARGV[@] == '1'";
    // A list takes all the positions that are left, so it must be the last field.
    &[String] => "arguments_from(@)";
    &[Vec<u8>] => "arguments_from(@)";
}

/// Lua sees `None` as nil, and any other value as text.
impl<T: Argument> Argument for Option<T> {
    const LUA: &'static str = "ARGV[@] ~= '' and ARGV[@] or nil";

    fn write(&self, invocation: &mut ScriptInvocation<'_>) {
        match self {
            Some(value) => value.write(invocation),
            None => "".write(invocation),
        }
    }
}

impl Redis {
    /// Runs a script whose effect or answer nobody outside will rely on.
    pub(in crate::store) async fn run<S: Script>(&self, script: &S) -> Result<S::Reply> {
        let link = self.link().await?;
        self.run_on(&link, script).await
    }

    /// Runs a script, and waits until no power cut or failover could undo what it wrote or read.
    pub(in crate::store) async fn run_durably<S: Script>(&self, script: &S) -> Result<S::Reply> {
        let link = self.link().await?;
        let reply = self.run_on(&link, script).await?;
        self.await_writes(&link).await?;
        Ok(reply)
    }

    /// The same for a script that only reads machines' records, which usually needs no new sync.
    pub(in crate::store) async fn read_durably<S: Script>(&self, script: &S) -> Result<S::Reply> {
        let link = self.link().await?;
        let reply = self.run_on(&link, script).await?;
        self.await_records(&link).await?;
        Ok(reply)
    }

    pub(in crate::store) async fn run_on<S: Script>(
        &self,
        link: &Link,
        script: &S,
    ) -> Result<S::Reply> {
        let mut invocation = S::lua().key(format!("{}meta", self.prefix));
        script.write_arguments(&mut invocation);
        let reply = invocation.invoke_async(&mut link.connection()).await;
        let json: bytes::Bytes = link
            .check_reply(reply)
            .map_err(|error| self.with_diagnosis(error))?;
        from_json("reply", &json)
    }
}
