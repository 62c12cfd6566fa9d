//! From a job file to a prepared job: chooses what is needed, sets it up and checks it.

use std::sync::Arc;

use indexmap::IndexSet;

use super::team::Team;
use super::tools::{Rehearsal, ToolSetup};
use super::{ModelSetup, PreparedJob, agents, lint};
use crate::job::spec::file::apply;
use crate::job::spec::{Job, JobSpec};
use crate::job::{JobError, Result};
use crate::model::price_table;
use crate::runtime::{BuildError, Lineup, Runtime, RuntimeBuilder};
use crate::tool::Tool;

impl Job {
    /// Finds the keys and programs, starts the MCP servers and the simulated model if they are
    /// used, and checks everything. No model is asked.
    ///
    /// # Errors
    ///
    /// At the first thing that is wrong, with its line.
    pub async fn prepare(self) -> Result<PreparedJob> {
        let spec = self.clone().resolve(None)?;
        let (chosen_variants, variant_specs): (Vec<_>, Vec<_>) = self.resolve_variants(&spec)?.into_iter().unzip();
        let mut tool_setup = ToolSetup::new(&spec)?;
        let mut model_setup = ModelSetup::new(Arc::clone(&tool_setup.secrets));
        let mut base = Team::of(&spec, &mut model_setup, &mut tool_setup).await?;
        let mut teams = Vec::new();
        for variant in variant_specs.into_iter().flatten() {
            let team = base.vary(&spec, &variant, &mut model_setup, &mut tool_setup).await;
            teams.push((team.map_err(|error| error.in_variant(variant.variant.as_ref()))?, variant));
        }
        if spec.overrides.prepares_everything {
            tool_setup.select(&["*".to_owned()], &[]).await?;
        }
        let summarizers = agents::summarizers(&spec, &mut model_setup, &tool_setup).await?;
        let scores = base.scores.take().map(Arc::new);
        let check = |spec: &JobSpec, lineup: &Lineup| {
            let mut builder = spec.runtime_builder(lineup.clone());
            // Only a run over rows is scored, but every use of the job is checked with its scores.
            builder.scorer = scores.clone().map(|scores| scores as _);
            builder.check().map_err(|error| spec.build_error(error).in_variant(spec.variant.as_ref()))
        };
        let mut builder = spec.runtime_builder(base.lineup(&summarizers));
        check(&spec, &builder.lineup)?;
        let mut variants = Vec::new();
        for (team, variant) in teams {
            let lineup = team.lineup(&summarizers);
            check(&variant, &lineup)?;
            let variant = team.into_variant(variant)?;
            builder.variants.push((variant.name(), lineup));
            variants.push(variant);
        }

        let Team { agents, judges, workflows, task_factories, .. } = base;
        let team = [agents.as_slice(), &judges].concat();
        let tools: Vec<Tool> = tool_setup.tools.into_values().collect();
        let mut warnings = IndexSet::<_>::from_iter(tool_setup.warnings);
        warnings.extend(tool_setup.rehearsal.as_ref().and_then(Rehearsal::notice));
        warnings.extend(lint::likely_mistakes(&spec, &team, &tools));
        warnings.extend(lint::price_warnings(&spec, &model_setup.models));
        warnings.extend(model_setup.warnings);
        warnings.extend(
            team.iter().chain(variants.iter().flat_map(|variant| &variant.agents)).flat_map(lint::refused_settings),
        );
        if spec.overrides.prepares_everything {
            warnings.extend(lint::tool_advice(&spec, &team, &tools));
        }
        Ok(PreparedJob {
            builder,
            task_factories,
            agents,
            judges,
            scores,
            workflows,
            chosen_variants,
            variants,
            models: model_setup.models,
            tools,
            warnings: warnings.into_iter().collect(),
            rehearsal: tool_setup.rehearsal,
            servers: tool_setup.servers,
            _simulator: model_setup.simulator,
            spec,
            unresolved: self,
        })
    }
}

impl PreparedJob {
    /// The same job, with its runtime's settings, for this choice of variants.
    #[cfg(feature = "cluster")]
    pub(crate) async fn with_variants(mut self, choice: &crate::job::spec::VariantChoice) -> Result<Self> {
        if self.spec.overrides.variants == *choice {
            return Ok(self);
        }
        let (mut job, mut builder) = (self.unresolved.clone(), self.builder.take());
        job.overrides.variants = choice.clone();
        self.close().await;
        let prepared = job.prepare().await?;
        (builder.lineup, builder.variants) = (prepared.builder.lineup.clone(), prepared.builder.variants.clone());
        Ok(Self { builder, ..prepared })
    }
}

impl JobSpec {
    /// A builder with the job's settings.
    fn runtime_builder(&self, lineup: Lineup) -> RuntimeBuilder {
        let mut builder = Runtime::builder();
        builder.lineup = lineup;
        apply!(builder, self.file.job; concurrency, outage_timeout, grace, deadline);
        if let Some(mebibytes) = self.file.job.live_memory_mib {
            builder = builder.live_memory(mebibytes.get().saturating_mul(1 << 20));
        }
        if let Some(cap) = self.budget() {
            builder = builder.budget(cap);
        }
        builder
    }

    /// Puts the runtime's error at its line, or says how to fix it in a job file.
    pub(crate) fn build_error(&self, error: BuildError) -> JobError {
        match &error {
            BuildError::Agent { name, .. } if self.file.workflows.contains_key(name) => {
                self.error_in(["workflows", name], &error)
            }
            BuildError::Agent { name, .. } => self.error_in(["agents", name], &error),
            BuildError::Tool { name, .. } => self.error_in(["tools", name], &error),
            BuildError::Unpriced(model) => {
                let nearest = price_table::nearest_name(model).map(|name| format!(" (did you mean {name}?)"));
                JobError::new(format!(
                    "a budget needs the price of {model}, which is not known{}; add it to the job file:\n\n\
                     [models.\"{model}\"]\nprice = {{ input = 1.0, output = 5.0 }}  # USD per million tokens",
                    nearest.unwrap_or_default()
                ))
            }
            BuildError::NoWayToAsk(_) => {
                JobError::new(format!("{error}; use -o FILE or --store FILE, and decide with `regie approve`"))
            }
            BuildError::NoBatchStore => JobError::new(format!("{error}; use -o FILE or --store FILE")),
            _ => JobError::new(error),
        }
    }
}
