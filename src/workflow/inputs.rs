//! What a workflow will need for a task, as far as the task's fields alone decide that. It is found before the task
//! starts, so that a bad row costs nothing, and so that its files travel with it.

use std::collections::BTreeSet;

use serde_json::Value;

use super::Workflow;
use super::plan::{Node, Plan, ReaderId};
use super::run::items_of;
use crate::media::FileLog;
use crate::template::{Data, Files, Formula, Read, Uses};

/// Whether a step is to run.
#[derive(PartialEq, Eq)]
enum Outlook {
    Sure,
    Open,
    Skipped,
}

impl Node {
    fn outlook(&self, scope: &Data) -> Outlook {
        match &self.when {
            None => Outlook::Sure,
            Some(when) if when.uses().has("steps") => Outlook::Open,
            Some(when) => match when.holds_in(scope) {
                Ok(true) => Outlook::Sure,
                Ok(false) => Outlook::Skipped,
                Err(_) => Outlook::Open,
            },
        }
    }

    /// The scope of each run of something that has these `uses`. There is none if other steps decide the items.
    fn scopes(&self, uses: &Uses, input: &Value, files: &Files) -> Vec<Data> {
        let scope = Data::row(input).with_files(files);
        match &self.for_each {
            Some(list) if uses.has("item") => {
                let items = if list.uses().has("steps") { None } else { items_of(list, &scope).ok() };
                items.into_iter().flatten().map(|item| scope.clone().with("item", Data::new(&item))).collect()
            }
            _ => vec![scope],
        }
    }
}

/// Answers for one workflow.
#[derive(Debug)]
pub(crate) struct Inputs(Plan);

impl Inputs {
    pub(crate) fn of(workflow: &Workflow) -> Result<Self, String> {
        Plan::compile(workflow).map(Self)
    }

    /// The task's fields that any template or condition mentions.
    pub(crate) fn fields(&self) -> &[String] {
        &self.0.fields
    }

    pub(crate) fn attaches(&self) -> bool {
        self.0.nodes.iter().any(|node| !node.attach.is_empty())
    }

    pub(crate) fn reads_files(&self) -> bool {
        self.0.readers().any(|(_, uses)| !uses.files.is_empty())
    }

    /// What some task must have if no name is misspelt, each with what reads it.
    pub(crate) fn required(&self) -> Vec<(String, Read)> {
        let mut required = Vec::new();
        for (reader, uses) in self.0.readers() {
            // If the rows decide whether a step runs, only those for which it does need its fields.
            let condition = self.0.condition_of(reader).map(Formula::uses);
            let uses = condition.filter(|condition| !condition.has("steps")).unwrap_or(&uses);
            let fields = uses.required().filter(|read| self.0.is_task_field(reader, read));
            required.extend(fields.map(|read| (self.0.name_of(reader), read.clone())));
        }
        required
    }

    /// What the steps will attach.
    pub(crate) fn references_in(&self, input: &Value, files: &Files) -> Result<Vec<String>, String> {
        let scope = Data::row(input).with_files(files);
        let mut references = Vec::new();
        for node in self.0.nodes.iter().filter(|node| !node.attach.is_empty()) {
            let uses = node.attach.uses();
            if !uses.has("steps") && node.outlook(&scope) != Outlook::Skipped {
                for scope in node.scopes(&uses, input, files) {
                    references.extend(node.attach.references(&scope)?);
                }
            }
        }
        let mut seen = BTreeSet::new();
        references.retain(|reference| seen.insert(reference.clone()));
        Ok(references)
    }

    /// Reads the files that the templates will. One that cannot be read is an error if it is sure to be needed.
    pub(crate) fn read_ahead(&self, input: &Value, log: &FileLog) -> Result<(), String> {
        let scope = Data::row(input).with_files(log.files());
        for (reader, uses) in self.0.readers().filter(|(_, uses)| !uses.files.is_empty()) {
            let (outlook, scopes) = match reader {
                ReaderId::Step(step) => {
                    let node = &self.0.nodes[step];
                    (node.outlook(&scope), node.scopes(&uses, input, log.files()))
                }
                _ => (Outlook::Sure, Vec::new()),
            };
            for file in uses.files.iter().filter(|_| outlook != Outlook::Skipped) {
                log.take_failure();
                scopes.iter().chain([&scope]).for_each(|scope| file.fetch(scope));
                if let Some(why) = log.take_failure().filter(|_| file.is_certain && outlook == Outlook::Sure) {
                    return Err(why);
                }
            }
        }
        Ok(())
    }

    /// Fills in what is sure to be filled in from the task's fields alone.
    pub(crate) fn check(&self, input: &Value, files: &Files) -> Result<(), String> {
        let scope = Data::row(input).with_files(files);
        for (position, node) in
            self.0.nodes.iter().enumerate().filter(|(_, node)| node.outlook(&scope) == Outlook::Sure)
        {
            if let Some(list) = node.for_each.as_ref().filter(|list| !list.uses().has("steps")) {
                items_of(list, &scope).map_err(|why| format!("{}: {why}", self.0.name_of(ReaderId::Step(position))))?;
            }
            if !node.uses.has("steps") && !node.uses.has("item") {
                node.input.fill(&scope).map_err(|error| error.to_string())?;
            }
        }
        Ok(())
    }
}
