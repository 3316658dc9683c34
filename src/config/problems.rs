//! Gathers what is wrong with the settings, so that all of it is told at once.

use anyhow::{Result, bail};

const MOST_TOLD: usize = 30;

#[derive(Default)]
pub struct Problems {
    pub errors: Vec<String>,
    pub warnings: Vec<String>,
}

impl Problems {
    pub fn take<T>(&mut self, checked: Result<T, impl ToString>) -> Option<T> {
        checked
            .map_err(|why| self.errors.push(why.to_string()))
            .ok()
    }

    pub fn take_all<T>(&mut self, checked: Result<T, Vec<String>>) -> Option<T> {
        checked
            .map_err(|mut errors| self.errors.append(&mut errors))
            .ok()
    }

    pub fn ensure_no_errors(&self) -> Result<()> {
        match &self.errors[..] {
            [] => Ok(()),
            [only] => bail!("{only}"),
            all => {
                let more = if all.len() > MOST_TOLD {
                    "\n  - and more"
                } else {
                    ""
                };
                bail!(
                    "{} things are wrong:\n  - {}{more}",
                    all.len(),
                    all[..all.len().min(MOST_TOLD)].join("\n  - ")
                )
            }
        }
    }
}
