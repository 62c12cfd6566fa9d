//! Asks one judge, unless the task's journal has its verdict.

use serde_json::{Value, json};

use crate::agent::{BranchPath, FailureKind, Scoring, Start};
use crate::media::{AttachTemplates, Attachment, resolve};
use crate::runtime::{FlowNeeds, Halt, JudgeRunner};
use crate::store::sqlite::format::fingerprint;
use crate::template::{Data, JsonTemplate};
use crate::tool::Tool;

const FILES_GONE: &str = "its judge needs the task's scratch folder, which was removed when the task ended. \
                          To score it, redo the row";

pub(crate) struct Judge {
    pub(crate) who: Who,
    /// The prompt or the arguments.
    pub(crate) question: JsonTemplate,
    /// A hash of what the job file says of it: its model, its system prompt and so on.
    pub(crate) version: i64,
    /// The same as stores of format 2 may have it: with a tool's description, and beside no `code`.
    pub(crate) former_version: i64,
    /// Whether it is a function of the host, which may have another version in each run.
    pub(crate) is_hosted: bool,
    /// A hash of the scripts of its tools, if they have any.
    pub(crate) code: Option<i64>,
    /// `None` if it does not look into the task's scratch folder. Otherwise, whether the job's agents work there.
    pub(crate) scratch: Option<ScratchUse>,
}

pub(crate) enum Who {
    /// With its `attach`, which can name the attachments of the task.
    Agent(String, AttachTemplates),
    Tool(Box<Tool>),
}

/// What a judge has to do with the task's scratch folder.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum ScratchUse {
    /// The job's tools are there to write files, so an empty folder is a result too. Scoring only the tasks that left
    /// none would bias the mean.
    Always,
    IfFilesWereLeft,
}

impl Judge {
    pub(crate) fn add_to(&self, needs: &mut FlowNeeds) {
        match &self.who {
            Who::Agent(agent, _) => needs.agents.push((agent.clone(), 1)),
            Who::Tool(tool) => needs.tools.push((**tool).clone()),
        }
    }

    pub(crate) async fn ask(
        &self,
        runner: &dyn JudgeRunner,
        score: &str,
        line: &Data,
    ) -> Result<Result<Value, String>, Halt> {
        let question = match self.question.fill(line) {
            Ok(question) => question,
            Err(error) => return Ok(Err(format!("the question for its judge cannot be made: {error}"))),
        };
        if let Err(why) = crate::schema::check_depth(&question) {
            return Ok(Err(format!("the question for its judge cannot be kept: {why}")));
        }
        let step = self.step(runner, &question);
        if let Some(scratch) = self.scratch
            && !runner.has_verdict(&step)
            && runner.is_scratch_gone(scratch == ScratchUse::Always)
        {
            return Ok(Err(FILES_GONE.to_owned()));
        }
        let verdict = match &self.who {
            Who::Agent(agent, attach) => match attachments(attach, line, runner.attachments()) {
                Ok(attachments) => {
                    runner
                        .run_step(&step, Start::conversation(agent, question.as_str().unwrap_or_default(), attachments))
                        .await
                }
                Err(why) => return Ok(Err(why)),
            },
            Who::Tool(tool) => runner.run_step(&step, Start::call(&tool.spec.name, &question)).await,
        };
        match verdict {
            Ok(verdict) => Ok(Ok(verdict)),
            Err(Halt::Failed(error)) if error.kind != FailureKind::Cancelled => {
                Ok(Err(Scoring::judge_failure(score, &error)))
            }
            Err(halt) => Err(halt),
        }
    }

    /// The name of the verdict in the journal. The score's name is left out, so that renaming it, or sharing a
    /// verdict between scores, costs nothing.
    fn step(&self, runner: &dyn JudgeRunner, question: &Value) -> String {
        let named = |parts: Value| BranchPath::judge(fingerprint(&parts));
        let former = named(json!([self.former_version, question]));
        // Nothing shows which code gave such a verdict, so it is taken to be the first that was recorded after it.
        if runner.has_asked(&former)
            && runner.first_code(self.former_version).is_none_or(|code| Some(code) == self.code)
        {
            return former;
        }
        named(json!([self.version, question, self.code]))
    }
}

fn attachments(attach: &AttachTemplates, line: &Data, known: &[Attachment]) -> Result<Vec<Attachment>, String> {
    let references = attach.references(line)?;
    references.iter().map(|reference| resolve(reference, known, None).map_err(|error| error.to_string())).collect()
}
