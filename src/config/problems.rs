//! Gathers what is wrong with the settings, so that the user sees every problem at once.

use anyhow::{Result, bail};

const MAX_SHOWN: usize = 30;

#[derive(Default)]
pub struct Problems {
    pub errors: Vec<String>,
    pub warnings: Vec<String>,
}

impl Problems {
    /// Returns the value, or records the error.
    pub fn record<T>(&mut self, checked: Result<T, impl ToString>) -> Option<T> {
        match checked {
            Ok(value) => Some(value),
            Err(why) => {
                self.errors.push(why.to_string());
                None
            }
        }
    }

    /// Returns the value, or records every error.
    pub fn record_all<T>(&mut self, checked: Result<T, Vec<String>>) -> Option<T> {
        match checked {
            Ok(value) => Some(value),
            Err(errors) => {
                self.errors.extend(errors);
                None
            }
        }
    }

    pub fn ensure_no_errors(&self) -> Result<()> {
        match &self.errors[..] {
            [] => Ok(()),
            [only] => bail!("{only}"),
            all => {
                let more = if all.len() > MAX_SHOWN {
                    "\n  - and more"
                } else {
                    ""
                };
                let shown = all[..all.len().min(MAX_SHOWN)].join("\n  - ");
                bail!("{} things are wrong:\n  - {shown}{more}", all.len())
            }
        }
    }
}
