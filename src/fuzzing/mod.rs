//! What must hold of each parser that we wrote, whatever it is given.
//!
//! `./dev fuzz` searches for an input that breaks a check. It starts from the inputs in
//! `tests/fuzz/`, which `./dev test` checks too. Put each input that it finds there.

mod backup;
mod cursor;
mod openrc;
mod quantity;
mod reply;

/// Each parser, by the name of its folder in `tests/fuzz/`.
#[derive(Clone, Copy, strum::Display, strum::EnumString, strum::VariantArray)]
#[strum(serialize_all = "lowercase")]
pub enum Parser {
    Backup,
    Cursor,
    Openrc,
    Quantity,
    Reply,
}

impl Parser {
    /// Panics if the parser gets this input wrong.
    pub fn check(self, input: &[u8]) {
        match self {
            Self::Backup => backup::check(input),
            Self::Cursor => cursor::check(input),
            Self::Openrc => openrc::check(&String::from_utf8_lossy(input)),
            Self::Quantity => quantity::check(&String::from_utf8_lossy(input)),
            Self::Reply => reply::check(input),
        }
    }
}

#[test]
fn every_kept_input_passes() {
    use std::fs;

    for parser in <Parser as strum::VariantArray>::VARIANTS {
        let folder = format!("{}/tests/fuzz/{parser}", env!("CARGO_MANIFEST_DIR"));
        for file in fs::read_dir(folder).unwrap() {
            let path = file.unwrap().path();
            println!("{}", path.display());
            parser.check(&fs::read(path).unwrap());
        }
    }
}
