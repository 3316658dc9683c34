//! The cloud-init user data of a server: the operator's own, and then its host key.

use std::{io::Read, path::Path};

use base64::{Engine, prelude::BASE64_STANDARD};
use flate2::read::GzDecoder;
use serde::{Deserialize, de::IgnoredAny};

use crate::{
    activities::{files, host_key::HostKeyPair, yaml},
    domain::{ids::nonce, offering::short_hash},
};

/// Nova's limit, after base64.
const MAX_ENCODED_BYTES: usize = 65_535;
const MAX_UNPACKED_BYTES: u64 = 1 << 20;
const GZIP_MAGIC: &[u8] = b"\x1f\x8b";
/// In base64, these bytes fill the 76 columns of a MIME line.
const BYTES_PER_MIME_LINE: usize = 57;

/// cloud-init ignores, in silence, a text that does not begin with one of these, in any case.
const HEADERS: [&str; 6] = [
    "#cloud-config",
    "#!",
    "#include",
    "#cloud-boothook",
    "#part-handler",
    "## template: jinja",
];

/// An operator's user data, known to leave room for a host key.
#[derive(Clone, Default)]
pub struct UserData(String);

/// One part of a MIME message.
struct Part {
    mime_type: String,
    text: String,
}

impl Part {
    fn is_cloud_config(&self) -> bool {
        self.mime_type == "text/cloud-config" || is_cloud_config(&self.text)
    }

    fn is_ignored_by_cloud_init(&self) -> bool {
        self.mime_type == "text/plain" && !self.text.trim().is_empty() && !has_header(&self.text)
    }
}

impl UserData {
    /// Converts Windows line ends, since cloud-init runs no script that has them.
    pub fn read(path: &Path) -> Result<Self, String> {
        let bytes = read_unpacked(path)?;
        let text = files::decode(path, &bytes)?;
        let user_data = Self(from_header(without_envelope(&text)).into());
        user_data
            .validate(&text)
            .map_err(|why| format!("{} {why}", path.display()))?;
        let encoded = user_data.encode(&HostKeyPair::generate()).len();
        if encoded > MAX_ENCODED_BYTES {
            return Err(format!(
                "{} has {} bytes, which with our host key make {encoded} in base64; Nova's limit \
                 is {MAX_ENCODED_BYTES}",
                path.display(),
                bytes.len()
            ));
        }
        Ok(user_data)
    }

    /// `file_text` is the whole file, so that an error has the file's own line numbers.
    fn validate(&self, file_text: &str) -> Result<(), String> {
        if self.is_mime() {
            return self.validate_parts();
        }
        if !has_header(&self.0) && !self.0.is_empty() {
            let why = "does not begin with #cloud-config, #! or a MIME header, so cloud-init \
                       would ignore it";
            return Err(why.into());
        }
        if self.is_cloud_config() || is_cloud_config(file_text) {
            check_cloud_config(file_text)?;
        }
        Ok(())
    }

    fn validate_parts(&self) -> Result<(), String> {
        let parts = self.parts();
        if parts.iter().any(Part::is_ignored_by_cloud_init) {
            let why = "has a text/plain part that cloud-init would ignore; begin it with \
                       #cloud-config or #!";
            return Err(why.into());
        }
        for part in parts.iter().filter(|part| part.is_cloud_config()) {
            check_cloud_config(&part.text).map_err(|why| format!("has a part whose {why}"))?;
        }
        Ok(())
    }

    /// The warning that start-up prints about a file that is usable.
    pub fn warning(path: &Path) -> Option<String> {
        let parts = Self::read(path).ok()?.parts();
        if !parts.iter().any(|part| sets_host_keys(&part.text)) {
            return None;
        }
        Some(format!(
            "{} has ssh_keys, which are replaced: each server gets a host key of its own, which \
             we pin; remove them",
            path.display()
        ))
    }

    fn parts(&self) -> Vec<Part> {
        let as_part = self.as_part();
        let Ok(mail) = mailparse::parse_mail(as_part.as_bytes()) else {
            return Vec::new();
        };
        mail.parts()
            .filter_map(|part| {
                Some(Part {
                    mime_type: part.ctype.mimetype.clone(),
                    text: part.get_body().ok()?,
                })
            })
            .collect()
    }

    /// An editor that adds or drops a last empty line must not make a fleet outdated.
    pub fn digest(&self) -> String {
        short_hash(&self.0.trim_end())
    }

    /// Adds the host key, and encodes the result in base64 as Nova takes it.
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
             --{boundary}\n{}\n\
             --{boundary}\nContent-Type: text/cloud-config\n\n{keys}\n\
             --{boundary}--\n",
            self.as_part()
        ))
    }

    fn is_cloud_config(&self) -> bool {
        is_cloud_config(&self.0)
    }

    fn is_mime(&self) -> bool {
        let is_mime_header = |header: &mailparse::MailHeader<'_>| {
            ["content-type", "mime-version"].contains(&&*header.get_key().to_lowercase())
        };
        !self.0.starts_with('#')
            && mailparse::parse_headers(self.0.as_bytes())
                .is_ok_and(|(headers, _)| headers.iter().any(is_mime_header))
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
        let lines: Vec<_> = self
            .0
            .as_bytes()
            .chunks(BYTES_PER_MIME_LINE)
            .map(|line| BASE64_STANDARD.encode(line))
            .collect();
        format!(
            "Content-Type: {kind}; charset=\"utf-8\"\nContent-Transfer-Encoding: base64\n\n{}",
            lines.join("\n")
        )
    }
}

fn read_unpacked(path: &Path) -> Result<Vec<u8>, String> {
    let bytes = files::read_bytes(path)?;
    if !bytes.starts_with(GZIP_MAGIC) {
        return Ok(bytes);
    }
    let mut unpacked = Vec::new();
    GzDecoder::new(&bytes[..])
        .take(MAX_UNPACKED_BYTES)
        .read_to_end(&mut unpacked)
        .map_err(|error| format!("{} is a damaged gzip file: {error}", path.display()))?;
    Ok(unpacked)
}

fn is_cloud_config(text: &str) -> bool {
    text.split_whitespace()
        .next()
        .is_some_and(|word| word.eq_ignore_ascii_case("#cloud-config"))
}

/// Checks only the syntax and the outline, since cloud-init forgives much that a stricter reader
/// would not.
fn check_cloud_config(text: &str) -> Result<(), String> {
    // A template is YAML only once cloud-init has filled it in.
    if text.trim_start().starts_with("## template") {
        return Ok(());
    }
    let text = yaml::repair(text).map_err(|line| {
        format!(
            "{}, or cloud-init will skip it",
            yaml::syntax_error_message(text, line)
        )
    })?;
    match yaml::line_outside_one_mapping(&text) {
        Some(line) => Err(format!(
            "line {line} begins a list, bare text or a second document, so cloud-init would skip \
             it; write one set of `key: value` lines"
        )),
        None => Ok(()),
    }
}

fn has_header(text: &str) -> bool {
    let first_line = text
        .trim_start()
        .lines()
        .next()
        .unwrap_or_default()
        .to_lowercase();
    HEADERS.iter().any(|header| first_line.starts_with(header))
}

/// Python writes a `From nobody` line above a MIME message, as for a mailbox. That line is no
/// header.
fn without_envelope(text: &str) -> &str {
    text.trim_start()
        .strip_prefix("From ")
        .and_then(|rest| rest.split_once('\n'))
        .map_or(text, |(_, rest)| rest)
}

/// Drops any blank lines, comments and `---` above the header, which would hide the header from
/// cloud-init.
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
    let parse = |text: String| {
        serde_saphyr::from_str_with_options::<Settings>(&text, yaml::lenient_options()).ok()
    };
    yaml::repair(text)
        .ok()
        .and_then(parse)
        .is_some_and(|settings| settings.ssh_keys.is_some())
}
