//! Bytes to text.

/// Decodes a text file as editors save it: UTF-8, or UTF-16 with a byte order mark, with any line
/// ends. Returns `None` for any other bytes.
pub fn decode(bytes: &[u8]) -> Option<String> {
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    // No text has a NUL.
    (!is_malformed && !text.contains('\0')).then(|| with_plain_line_ends(&text))
}

/// Decodes a secret to the same text whichever editor saved it. A secret may be any bytes: this
/// encoding gives each byte a character of its own, unless a byte order mark names another.
pub fn decode_secret(bytes: &[u8]) -> String {
    let (text, _, _) = encoding_rs::WINDOWS_1252.decode(bytes);
    with_plain_line_ends(&text.replace('\0', ""))
}

fn with_plain_line_ends(text: &str) -> String {
    // Some tools add a second byte order mark, and DOS ended a file with a Ctrl-Z.
    let text = text
        .trim_start_matches('\u{feff}')
        .trim_end_matches('\u{1a}');
    text.replace("\r\n", "\n").replace('\r', "\n")
}
