//! The folder that `init` fills, and the two scripts that carry its settings.

use std::{
    env,
    fs::{self, DirBuilder},
    os::unix::fs::DirBuilderExt,
    path::{self, Path, PathBuf},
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
pub const PUBLIC_FILE: u32 = 0o644;
const PUBLIC_EXECUTABLE: u32 = 0o755;
const PRIVATE_FILE: u32 = 0o600;
const PRIVATE_EXECUTABLE: u32 = 0o700;
const PRIVATE_FOLDER: u32 = 0o700;
/// Each script finds its own folder, so that the folder can be moved.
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
        self.add(&format!("{SECRETS}/{name}"), text, PRIVATE_FILE)
    }

    /// Other users cannot read the new folder, and Git ignores it.
    pub fn add_private_folder(&self, name: &str) -> Result<PathBuf> {
        let path = self.path(name);
        let made = DirBuilder::new()
            .recursive(true)
            .mode(PRIVATE_FOLDER)
            .create(&path);
        made.with_context(|| format!("cannot make {}; choose another --dir", path.display()))?;
        self.add(&format!("{name}/.gitignore"), "*\n", PRIVATE_FILE)?;
        Ok(path)
    }

    pub fn set(&mut self, flag: &str, value: &str) {
        self.settings.insert(flag.into(), value.into());
    }

    pub fn set_path(&mut self, flag: &str, path: &Path) -> Result<()> {
        self.set(flag, &path::absolute(path)?.to_string_lossy());
        Ok(())
    }

    /// Returns the script that starts the provider. A setting may hold a password, so only the
    /// owner can read that script.
    pub fn write_scripts(&self, listeners: &ListenerFlags) -> Result<PathBuf> {
        let program = self.shell_quote(&env::current_exe()?.to_string_lossy())?;
        let provider_script = self.provider_script(&program)?;
        if let Some(tls_flags) = self.shard_tls_flags(listeners) {
            let address = self.shell_quote(&listeners.addr)?;
            let shard_script = format!(
                "#!/bin/sh\n\
                 # Calls the provider as a shard would: \
                 list, get, create, configure, drain or delete.\n\
                 {FIND_HERE}\n\
                 exec {program} --addr={address}{tls_flags} \"$@\"\n"
            );
            self.add("shard", &shard_script, PUBLIC_EXECUTABLE)?;
        }
        self.add("provider", &provider_script, PRIVATE_EXECUTABLE)
    }

    fn provider_script(&self, program: &str) -> Result<String> {
        let mut lines: Vec<String> = vec![
            "#!/bin/sh".into(),
            "# Starts the provider. \
             With a command, such as doctor, status, stuck or page, it runs that."
                .into(),
            "# Each flag is a variable here: --key-name is BIGFLEET_OVH_KEY_NAME.".into(),
            FIND_HERE.into(),
        ];
        for (flag, value) in &self.settings {
            let variable = go_style::variable_of(flag);
            lines.push(format!("export {variable}={}", self.shell_quote(value)?));
        }
        lines.push(format!("exec {program} \"$@\"\n"));
        Ok(lines.join("\n"))
    }

    /// Returns `None` if the provider serves TLS, but the folder has no certificate to call it
    /// with.
    fn shard_tls_flags(&self, listeners: &ListenerFlags) -> Option<String> {
        let has_certificate = self.path(&format!("{SECRETS}/by-hand.key")).exists();
        if has_certificate && !listeners.allow_unauthenticated {
            let flag =
                |name: &str, file: &str| format!(" \\\n    --{name}=\"$here/{SECRETS}/{file}\"");
            let flags = [
                flag("tls-ca", "ca.crt"),
                flag("tls-cert", "by-hand.crt"),
                flag("tls-key", "by-hand.key"),
            ];
            Some(flags.concat())
        } else if listeners.tls_cert.is_none() {
            Some(String::new())
        } else {
            None
        }
    }

    /// A path inside the folder becomes relative to `$here`, so that the path moves with the
    /// folder.
    fn shell_quote(&self, value: &str) -> Result<String> {
        let root = path::absolute(&self.root)?;
        let prefix = format!("{}/", root.to_string_lossy().trim_end_matches('/'));
        Ok(match value.strip_prefix(&prefix) {
            Some(inside) => format!("\"$here\"/{}", shlex::try_quote(inside)?),
            None => shlex::try_quote(value)?.into(),
        })
    }
}
