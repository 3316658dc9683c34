//! The cloud-init user data of a server: the operator's own, and then its host key.

use std::{io::Read, path::Path};

use base64::{Engine, prelude::BASE64_STANDARD};
use flate2::read::GzDecoder;
use serde::{Deserialize, de::IgnoredAny};
use serde_saphyr::DuplicateKeyPolicy;

use crate::{
    activities::{files, host_key::HostKeyPair},
    domain::ids::nonce,
};

/// Nova's limit, after base64.
const MAX_ENCODED: usize = 65_535;

/// cloud-init ignores, in silence, a text that does not begin with one of these, in any case.
const HEADERS: [&str; 6] =
    ["#cloud-config", "#!", "#include", "#cloud-boothook", "#part-handler", "## template: jinja"];

/// An operator's user data, known to leave room for a host key.
#[derive(Clone, Default)]
pub struct UserData(String);

impl UserData {
    /// Its line ends are made Unix ones, since cloud-init runs no script that has Windows's.
    pub fn read(path: &Path) -> Result<Self, String> {
        let mut bytes = files::bytes(path)?;
        if bytes.starts_with(b"\x1f\x8b") {
            let mut plain = Vec::new();
            let unpacked = GzDecoder::new(&bytes[..]).take(1 << 20).read_to_end(&mut plain);
            unpacked.map_err(|error| format!("{} is a damaged gzip file: {error}", path.display()))?;
            bytes = plain;
        }
        let text = files::decoded(path, &bytes)?;
        let base = Self(from_header(&text).into());
        let problem = |why: &str| Err(format!("{} {why}", path.display()));
        if base.is_mime() {
            if base
                .parts()
                .iter()
                .any(|(kind, text)| kind == "text/plain" && !text.trim().is_empty() && !has_header(text))
            {
                return problem(
                    "has a text/plain part that cloud-init would ignore; begin it with #cloud-config or #!",
                );
            }
        } else if !has_header(&base.0) && !base.0.is_empty() {
            return problem("does not begin with #cloud-config, #! or a MIME header, so cloud-init would ignore it");
        }
        if base.is_cloud_config()
            && let Some(line) = first_line_that_is_not_yaml(&text)
        {
            return problem(&format!(
                "line {line} is not valid YAML, so cloud-init would skip the file; indent with spaces"
            ));
        }
        let encoded = base.encode(&HostKeyPair::generate()).len();
        if encoded > MAX_ENCODED {
            return Err(format!(
                "{} has {} bytes, which with our host key make {encoded} in base64; Nova's limit is {MAX_ENCODED}",
                path.display(),
                bytes.len()
            ));
        }
        Ok(base)
    }

    /// What start-up says about a file that it can use.
    pub fn warning(path: &Path) -> Option<String> {
        let has_host_keys = Self::read(path).ok()?.parts().iter().any(|(_, text)| sets_host_keys(text));
        let why = "each server gets a host key of its own, which we pin";
        has_host_keys.then(|| format!("{} has ssh_keys, which are replaced: {why}; remove them", path.display()))
    }

    /// The MIME type and the text of each.
    fn parts(&self) -> Vec<(String, String)> {
        let as_part = self.as_part();
        let Ok(mail) = mailparse::parse_mail(as_part.as_bytes()) else { return Vec::new() };
        mail.parts().filter_map(|part| Some((part.ctype.mimetype.clone(), part.get_body().ok()?))).collect()
    }

    /// In base64, as Nova takes it.
    pub fn encode(&self, key: &HostKeyPair) -> String {
        let private = key.private_text().trim_end().replace('\n', "\n    ");
        let keys = format!(
            "#cloud-config\nssh_keys:\n  ed25519_private: |\n    {private}\n  ed25519_public: {}\n",
            key.public_text()
        );
        if self.0.is_empty() {
            return BASE64_STANDARD.encode(keys);
        }
        let boundary = nonce();
        BASE64_STANDARD.encode(format!(
            "Content-Type: multipart/mixed; boundary=\"{boundary}\"\nMIME-Version: 1.0\n\n\
             --{boundary}\n{}\n--{boundary}\nContent-Type: text/cloud-config\n\n{keys}\n--{boundary}--\n",
            self.as_part()
        ))
    }

    fn is_cloud_config(&self) -> bool {
        self.0.split_whitespace().next().is_some_and(|word| word.eq_ignore_ascii_case("#cloud-config"))
    }

    fn is_mime(&self) -> bool {
        let first_line = self.0.lines().next().unwrap_or_default().to_lowercase();
        first_line.starts_with("content-type:") || first_line.starts_with("mime-version:")
    }

    /// cloud-init tells the kind of a plain part by its first line.
    fn as_part(&self) -> String {
        let kind = match &self.0 {
            text if self.is_mime() => return text.clone(),
            text if text.starts_with("#!") => "text/x-shellscript",
            _ if self.is_cloud_config() => "text/cloud-config",
            _ => "text/plain",
        };
        if self.0.is_ascii() {
            return format!("Content-Type: {kind}\n\n{}", self.0);
        }
        let lines: Vec<_> = self.0.as_bytes().chunks(57).map(|line| BASE64_STANDARD.encode(line)).collect();
        format!("Content-Type: {kind}; charset=\"utf-8\"\nContent-Transfer-Encoding: base64\n\n{}", lines.join("\n"))
    }
}

fn has_header(text: &str) -> bool {
    let first_line = text.trim_start().lines().next().unwrap_or_default().to_lowercase();
    HEADERS.iter().any(|header| first_line.starts_with(header))
}

/// Without any blank lines, comments and `---` above its header, which would hide the header from cloud-init.
fn from_header(text: &str) -> &str {
    let mut rest = text.trim_start();
    while (rest.starts_with('#') || rest.starts_with("---")) && !has_header(rest) {
        rest = rest.split_once('\n').unwrap_or_default().1.trim_start();
    }
    rest
}

fn sets_host_keys(text: &str) -> bool {
    #[derive(Deserialize)]
    struct Settings {
        ssh_keys: Option<IgnoredAny>,
    }
    let options = serde_saphyr::options! { duplicate_keys: DuplicateKeyPolicy::LastWins };
    serde_saphyr::from_str_with_options(text, options).is_ok_and(|settings: Settings| settings.ssh_keys.is_some())
}

/// Only the syntax is judged, since cloud-init forgives much that a stricter reader would not.
fn first_line_that_is_not_yaml(text: &str) -> Option<usize> {
    let mut events = serde_saphyr::granit_parser::Parser::new_from_str(text);
    events.find_map(Result::err).map(|error| error.marker().line())
}
