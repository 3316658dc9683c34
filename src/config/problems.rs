//! Gathers what is wrong with the settings, so that all of it is told at once.

use anyhow::{Result, bail};

const MOST_TOLD: usize = 30;

#[derive(Default)]
pub struct Checkup {
    pub problems: Vec<String>,
    pub warnings: Vec<String>,
}

impl Checkup {
    pub fn take<T>(&mut self, checked: Result<T, impl ToString>) -> Option<T> {
        checked
            .map_err(|why| self.problems.push(why.to_string()))
            .ok()
    }

    pub fn take_all<T>(&mut self, checked: Result<T, Vec<String>>) -> Option<T> {
        checked
            .map_err(|mut problems| self.problems.append(&mut problems))
            .ok()
    }

    pub fn verdict(&self) -> Result<()> {
        match &self.problems[..] {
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
