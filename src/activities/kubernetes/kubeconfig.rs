//! Reads a kubeconfig as `kubectl` does, and gives `kube` only the current context, in its simplest
//! form.

use std::path::{Path, PathBuf};

use base64::{Engine, prelude::BASE64_STANDARD};
use kube::config::Kubeconfig;
use serde_json::{Map, Value, json};

use crate::{
    activities::{expiry, files, yaml},
    domain::Millis,
};

const NOT_A_KUBECONFIG: &str = "is not a kubeconfig";

type Fields = Map<String, Value>;

pub struct CurrentContext {
    pub kubeconfig: Kubeconfig,
    /// The client's certificate and key, in PEM.
    pub identity: Option<Vec<u8>>,
    pub proxy_url: Option<String>,
    pub token_file: Option<TokenFile>,
    /// Each part of the credentials that expires, and when.
    pub expiries: Vec<(&'static str, Millis)>,
}

/// A token file, with the text that it held when we read it.
pub struct TokenFile {
    path: PathBuf,
    text: String,
}

impl TokenFile {
    fn read(path: &str) -> Result<Self, String> {
        let text = files::read_text(path.as_ref())
            .map_err(|why| format!("has a tokenFile that is missing: {why}"))?;
        Ok(Self {
            path: path.into(),
            text,
        })
    }

    pub fn is_current(&self) -> bool {
        files::read_text(&self.path).is_ok_and(|text| text == self.text)
    }
}

/// An error is worded to follow the file's name, and quotes nothing from the file.
pub fn read(text: &str, folder: &Path) -> Result<CurrentContext, String> {
    let document = parse_document(text)?;
    let context = current_context(&document).ok_or("has no current context")?;
    let mut cluster = entry(&document, "cluster", &context["cluster"]).unwrap_or_default();
    let mut user = entry(&document, "user", &context["user"]).unwrap_or_default();
    let server = cluster
        .get("server")
        .and_then(Value::as_str)
        .ok_or("has no server for its current context")?;
    let server = if server.contains("://") {
        server.to_owned()
    } else {
        format!("http://{server}")
    };
    // kubectl sends no credentials in the clear.
    if !server.starts_with("https://") {
        user.clear();
    }
    cluster.insert("server".into(), server.into());
    resolve_paths(&mut cluster, &mut user, folder);
    let token_file = inline_token_file(&mut user)?;

    let mut expiries = Vec::new();
    // Whatever writes a token file renews it long before it expires.
    if token_file.is_none()
        && let Some(Value::String(token)) = user.get("token")
    {
        expiries.extend(expiry::of_token(token).map(|at| ("token", at)));
    }
    if let Some(authority) = take_pem(&mut cluster, "certificate-authority")? {
        expiries.extend(
            expiry::of_authorities(&expiry::certificates_in(&authority)).map(|at| ("CA", at)),
        );
        cluster.insert(
            "certificate-authority-data".into(),
            BASE64_STANDARD.encode(authority).into(),
        );
    }
    let identity = take_identity(&mut user)?;
    let chain = expiry::certificates_in(identity.as_deref().unwrap_or_default());
    expiries.extend(expiry::of_chain(&chain).map(|at| ("client certificate", at)));
    let proxy_url = cluster
        .get("proxy-url")
        .and_then(Value::as_str)
        .map(Into::into);
    let simplified = json!({
        "current-context": "it",
        "contexts": [{ "name": "it", "context": { "cluster": "it", "user": "it" } }],
        "clusters": [{ "name": "it", "cluster": cluster }],
        "users": [{ "name": "it", "user": user }],
    });
    Ok(CurrentContext {
        kubeconfig: serde_json::from_value(simplified).map_err(|_| NOT_A_KUBECONFIG)?,
        identity,
        proxy_url,
        token_file,
        expiries,
    })
}

fn parse_document(text: &str) -> Result<Value, String> {
    let text = yaml::repair(text).map_err(|line| {
        format!(
            "{NOT_A_KUBECONFIG}: {}",
            yaml::syntax_error_message(text, line)
        )
    })?;
    let documents =
        serde_saphyr::from_multiple_with_options::<Value>(&text, yaml::lenient_options());
    documents
        .unwrap_or_default()
        .into_iter()
        .find(Value::is_object)
        .ok_or_else(|| NOT_A_KUBECONFIG.to_owned())
}

/// Replaces `tokenFile` with the token, since kube would send the line break that ends the file.
fn inline_token_file(user: &mut Fields) -> Result<Option<TokenFile>, String> {
    let Some(Value::String(path)) = user.remove("tokenFile") else {
        return Ok(None);
    };
    let file = TokenFile::read(&path)?;
    user.insert("token".into(), file.text.trim().into());
    Ok(Some(file))
}

/// Removes the client's certificate and key, and returns them as one PEM.
fn take_identity(user: &mut Fields) -> Result<Option<Vec<u8>>, String> {
    let certificate = take_pem(user, "client-certificate")?;
    let key = take_pem(user, "client-key")?;
    match (certificate, key) {
        (Some(certificate), Some(key)) => Ok(Some([certificate, key].join(&b'\n'))),
        (Some(_), None) => Err("has a client certificate and no client-key".into()),
        (None, _) => Ok(None),
    }
}

/// A file with one context need not name it.
fn current_context(document: &Value) -> Option<Value> {
    let mut name = &document["current-context"];
    if is_blank(name) {
        let [only_context] = document["contexts"].as_array()?.as_slice() else {
            return None;
        };
        name = &only_context["name"];
    }
    entry(document, "context", name).map(Value::Object)
}

/// The fields of a named entry, without the blank fields, which Go treats as absent.
fn entry(document: &Value, kind: &str, name: &Value) -> Option<Fields> {
    let found = document[format!("{kind}s")]
        .as_array()?
        .iter()
        .rfind(|entry| entry["name"] == *name)?;
    let mut fields = found[kind].as_object()?.clone();
    fields.retain(|_, value| !is_blank(value));
    Some(fields)
}

fn is_blank(value: &Value) -> bool {
    value.is_null() || value == ""
}

/// Paths are relative to the kubeconfig. A plugin's command is a path only if it has a slash.
fn resolve_paths(cluster: &mut Fields, user: &mut Fields, folder: &Path) {
    for (name, value) in cluster.iter_mut().chain(user) {
        let path = match name.as_str() {
            "certificate-authority" | "client-certificate" | "client-key" | "tokenFile" => {
                Some(value)
            }
            "exec" => value
                .get_mut("command")
                .filter(|command| command.as_str().is_some_and(|text| text.contains('/'))),
            _ => None,
        };
        if let Some(Value::String(path)) = path {
            *path = folder.join(&path).to_string_lossy().into();
        }
    }
}

/// Removes a PEM field and returns its content. The field's `-data` form comes before the file that
/// the field names.
fn take_pem(fields: &mut Fields, name: &str) -> Result<Option<Vec<u8>>, String> {
    match (fields.remove(&format!("{name}-data")), fields.remove(name)) {
        (Some(Value::String(data)), _) => {
            let decoded = BASE64_STANDARD.decode(data.replace(char::is_whitespace, ""));
            decoded
                .map(Some)
                .map_err(|_| format!("has a {name}-data that is not base64"))
        }
        (None, Some(Value::String(path))) => files::read_bytes(path.as_ref())
            .map(Some)
            .map_err(|why| format!("has a {name} that is missing: {why}")),
        (None, None) => Ok(None),
        _ => Err(NOT_A_KUBECONFIG.into()),
    }
}
