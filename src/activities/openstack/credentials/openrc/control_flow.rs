//! Follows the lists, branches and loops of an openrc file.

use std::mem;

use brush_parser::ast::{
    AndOr, Command, CompoundCommand, CompoundList, ExtendedTestExpr, IfClauseCommand, Pipeline,
    UnaryPredicate,
};

use super::{Shell, Success};

impl Shell {
    pub(super) fn run_list(&mut self, list: &CompoundList) -> Success {
        let mut success = Some(true);
        for chain in list.0.iter().map(|item| &item.0) {
            success = self.run_pipeline(&chain.first);
            for link in &chain.additional {
                let (runs_after, next) = match link {
                    AndOr::And(next) => (true, next),
                    AndOr::Or(next) => (false, next),
                };
                match success {
                    Some(success) if success != runs_after => {}
                    Some(_) => success = self.run_pipeline(next),
                    None => self.run_in_doubt(|shell| shell.run_pipeline(next)),
                }
            }
        }
        success
    }

    /// Runs a branch that may or may not be taken, so each variable that it changes is unknown.
    fn run_in_doubt(&mut self, branch: impl FnOnce(&mut Self) -> Success) {
        let was_in_doubt = mem::replace(&mut self.is_in_doubt, true);
        branch(self);
        self.is_in_doubt = was_in_doubt;
    }

    fn run_pipeline(&mut self, pipeline: &Pipeline) -> Success {
        let success = match &pipeline.seq[..] {
            [Command::Simple(command)] => self.run_command(command),
            [Command::Compound(command, _)] => self.run_compound(command),
            [Command::ExtendedTest(test, _)] => match &test.expr {
                ExtendedTestExpr::UnaryTest(UnaryPredicate::StringHasZeroLength, word) => {
                    self.test(&["-z", &word.value])
                }
                ExtendedTestExpr::UnaryTest(UnaryPredicate::StringHasNonZeroLength, word) => {
                    self.test(&[&word.value])
                }
                _ => None,
            },
            // The parts of a longer pipeline run in shells of their own.
            _ => None,
        };
        success.map(|success| success != pipeline.bang)
    }

    fn run_compound(&mut self, command: &CompoundCommand) -> Success {
        let bodies: Vec<_> = match command {
            CompoundCommand::BraceGroup(group) => return self.run_list(&group.list),
            CompoundCommand::IfClause(clause) => return self.run_if(clause),
            CompoundCommand::CaseClause(case) => case
                .cases
                .iter()
                .filter_map(|item| item.cmd.as_ref())
                .collect(),
            CompoundCommand::ForClause(clause) => vec![&clause.body.list],
            CompoundCommand::WhileClause(clause) | CompoundCommand::UntilClause(clause) => {
                vec![&clause.1.list]
            }
            _ => Vec::new(),
        };
        for body in bodies {
            self.run_in_doubt(|shell| shell.run_list(body));
        }
        None
    }

    fn run_if(&mut self, clause: &IfClauseCommand) -> Success {
        let others = clause
            .elses
            .iter()
            .flatten()
            .map(|other| (other.condition.as_ref(), &other.body));
        let mut branches = [(Some(&clause.condition), &clause.then)]
            .into_iter()
            .chain(others);
        while let Some((condition, body)) = branches.next() {
            let is_taken = match condition {
                Some(condition) => self.run_list(condition),
                None => Some(true),
            };
            match is_taken {
                Some(true) => return self.run_list(body),
                Some(false) => {}
                None => {
                    self.run_in_doubt(|shell| shell.run_list(body));
                    for (_, later_body) in branches {
                        self.run_in_doubt(|shell| shell.run_list(later_body));
                    }
                    return None;
                }
            }
        }
        Some(true)
    }
}
