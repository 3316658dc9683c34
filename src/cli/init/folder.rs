//! The folder that `init` fills, and the two scripts that carry its settings.

use std::{
    fs::{self, DirBuilder},
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};

use crate::{
    activities::files::write_new,
    cli::output::say,
    config::{
        flags::ListenerFlags,
        go_style::{self, Settings},
    },
};

pub const SECRETS: &str = "secrets";
/// So that the folder can be moved.
const FIND_HERE: &str = "here=$(CDPATH='' cd -- \"$(dirname -- \"$0\")\" && pwd)";

pub struct Folder {
    root: PathBuf,
    settings: Settings,
}

impl Folder {
    pub fn make(root: &Path, settings: Settings) -> Result<Self> {
        fs::create_dir_all(root)
            .with_context(|| format!("cannot make {}; choose another --dir", root.display()))?;
        let folder = Self {
            root: root.into(),
            settings,
        };
        folder.add_private_folder(SECRETS)?;
        Ok(folder)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.root.join(name)
    }

    /// Leaves a file that exists as it is.
    pub fn add(&self, name: &str, text: &str, mode: u32) -> Result<PathBuf> {
        let path = self.path(name);
        if !path.exists() {
            write_new(&path, text.as_bytes(), mode)?;
        } else if !name.ends_with(".gitignore") {
            say!("Kept {}, which was there already.", path.display());
        }
        Ok(path)
    }

    pub fn add_secret(&self, name: &str, text: &str) -> Result<PathBuf> {
        self.add(&format!("{SECRETS}/{name}"), text, 0o600)
    }

    /// Other users cannot read it, and Git does not take it.
    pub fn add_private_folder(&self, name: &str) -> Result<PathBuf> {
        let path = self.path(name);
        let made = DirBuilder::new().recursive(true).mode(0o700).create(&path);
        made.with_context(|| format!("cannot make {}; choose another --dir", path.display()))?;
        self.add(&format!("{name}/.gitignore"), "*\n", 0o600)
            .map(|_| path)
    }

    pub fn set(&mut self, flag: &str, value: &str) {
        self.settings.insert(flag.into(), value.into());
    }

    pub fn set_path(&mut self, flag: &str, path: &Path) -> Result<()> {
        self.set(flag, &std::path::absolute(path)?.to_string_lossy());
        Ok(())
    }

    /// Gives the one that starts the provider. A setting may hold a password, so only its owner can read it.
    pub fn write_scripts(&self, listeners: &ListenerFlags) -> Result<PathBuf> {
        let program = self.word(&std::env::current_exe()?.to_string_lossy())?;
        let mut lines = vec![
            "#!/bin/sh\n# Starts the provider. With a command, such as doctor, status, stuck or page, it runs that."
                .into(),
            "# Each flag is a variable here: --key-name is BIGFLEET_OVH_KEY_NAME.".into(),
            FIND_HERE.into(),
        ];
        for (flag, value) in &self.settings {
            lines.push(format!(
                "export {}={}",
                go_style::variable_of(flag),
                self.word(value)?
            ));
        }
        lines.push(format!("exec {program} \"$@\"\n"));

        let tls = if self.path(&format!("{SECRETS}/by-hand.key")).exists()
            && !listeners.allow_unauthenticated
        {
            let file = |flag, name| format!(" \\\n    --{flag}=\"$here/{SECRETS}/{name}\"");
            Some(
                file("tls-ca", "ca.crt")
                    + &file("tls-cert", "by-hand.crt")
                    + &file("tls-key", "by-hand.key"),
            )
        } else {
            listeners.tls_cert.is_none().then(String::new)
        };
        if let Some(tls) = tls {
            let about = "# Calls the provider as a shard would: list, get, create, configure, drain or delete.";
            let call = format!(
                "exec {program} --addr={}{tls} \"$@\"",
                self.word(&listeners.addr)?
            );
            self.add(
                "shard",
                &format!("#!/bin/sh\n{about}\n{FIND_HERE}\n{call}\n"),
                0o755,
            )?;
        }
        self.add("provider", &lines.join("\n"), 0o700)
    }

    /// For a shell. A path inside the folder follows the folder.
    fn word(&self, value: &str) -> Result<String> {
        let root = format!(
            "{}/",
            std::path::absolute(&self.root)?
                .to_string_lossy()
                .trim_end_matches('/')
        );
        Ok(match value.strip_prefix(&root) {
            Some(inside) => format!("\"$here\"/{}", shlex::try_quote(inside)?),
            None => shlex::try_quote(value)?.into(),
        })
    }
}
