//! From `[providers]` and `[models]` to models.

use std::collections::{BTreeSet, HashMap};
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use crate::env::expand_env;
use crate::job::error::{JobError, Result, unknown};
use crate::job::spec::file::{ProviderTable, apply};
use crate::job::spec::{JobSpec, SIM};
use crate::model::{BuiltIn, CapabilityChanges, KeyObserver, Model, Price, Provider, Tier};
use crate::sim::{Simulator, TOKENS_PER_FILE};
use crate::tool::JobSecrets;

/// A rehearsal has nothing to wait for.
const SIM_BATCH_WAIT: Duration = Duration::from_millis(300);

/// The providers and models that a job has set up so far. A provider that no agent uses needs no key.
pub(crate) struct ModelSetup {
    providers: HashMap<String, Provider>,
    pub(crate) models: Vec<Model>,
    pub(crate) simulator: Option<Simulator>,
    pub(crate) warnings: BTreeSet<String>,
    /// Told of each key that a provider's command prints, so that tools hide it.
    secrets: Arc<JobSecrets>,
}

impl ModelSetup {
    pub(crate) fn new(secrets: Arc<JobSecrets>) -> Self {
        Self { providers: HashMap::new(), models: Vec::new(), simulator: None, warnings: BTreeSet::new(), secrets }
    }

    /// The model `name`, which the file names at `keys`.
    pub(crate) async fn get(&mut self, job: &JobSpec, name: &str, keys: &[&str]) -> Result<Model> {
        let (provider, id) = Model::split(name).map_err(|error| job.error(keys, error))?;
        if !self.providers.contains_key(provider) {
            let new_provider = self.provider(job, provider, keys).await?;
            self.providers.insert(provider.to_owned(), new_provider);
        }
        let table = job.file.models.get(name);
        let server = with_changes(self.providers[provider].clone(), table.and_then(|table| table.supports.as_ref()));
        let mut model = server.model(id);
        if server.assumes_data_zone() && model.price.is_some() && table.is_none_or(|table| table.price.is_none()) {
            self.warnings.insert(format!(
                "the models of `{provider}` are counted at the price of Azure's most expensive data zone, which is \
                 above their maker's; for global deployments, set `price_factor = 1` under [providers.{provider}]"
            ));
        }
        if provider == SIM {
            // A middling price, so that budgets can be rehearsed too.
            model = model.price(Price::per_million(1.0, 5.0)).tier_share(Tier::Batch, 0.5).tier_share(Tier::Flex, 0.5);
            model = model.max_image_tokens(TOKENS_PER_FILE).max_page_tokens(TOKENS_PER_FILE);
        }
        if let Some(table) = table {
            apply!(model, table; price, context_window, requests_per_minute, tokens_per_minute, max_in_flight);
            apply!(model, table; max_image_tokens, max_page_tokens);
            for (&tier, &share) in &table.tiers {
                if tier == Tier::Standard || !(share > 0.0 && share <= 1.0) {
                    let why = "`tiers` gives `batch` and `flex` their share of the price, above 0 and up to 1";
                    return Err(job.error(&["models", name, "tiers"], why));
                }
                model = model.tier_share(tier, share);
            }
        }
        self.models.push(model.clone());
        Ok(model)
    }

    async fn provider(&mut self, job: &JobSpec, name: &str, used_at: &[&str]) -> Result<Provider> {
        let declared = job.file.providers.get(name);
        let built_in = BuiltIn::named(name);
        if declared.is_none() && built_in.is_none() && name != SIM {
            let known = job.file.providers.keys().map(String::as_str).chain(BuiltIn::names()).chain([SIM]);
            return Err(job.error(used_at, unknown("provider", name, known)));
        }
        let defaults = ProviderTable::default();
        let table = declared.unwrap_or(&defaults);
        let invalid = |key: &str, why: &dyn std::fmt::Display| match declared {
            Some(_) => job.error(&["providers", name, key], why),
            None => job.error(used_at, why),
        };
        // A `base_url` replaces all that is built in for a cloud, since its address and its keys go together.
        let built_in = built_in.filter(|built_in| !built_in.is_cloud() || table.base_url.is_none());
        let api = table.api.or(built_in.map(|built_in| built_in.api)).unwrap_or_default();
        let mut provider = match (&table.base_url, built_in) {
            (Some(url), _) => Provider::new(name, api, &expand_env(url).map_err(|why| invalid("base_url", &why))?),
            (None, Some(built_in)) => built_in.provider(api),
            (None, None) if name == SIM => Provider::new(name, api, &self.start_simulator(job).await?),
            (None, None) => return Err(invalid("base_url", &format!("the provider `{name}` needs a `base_url`"))),
        }
        .map_err(|error| invalid("base_url", &error))?;
        provider = match (&table.api_key_env, &table.api_key_command, built_in) {
            (Some(_), Some(_), _) => return Err(invalid("api_key_command", &"give it or `api_key_env`, not both")),
            (Some(variable), ..) if !variable.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') => {
                // The error does not quote the line, since the value is probably the key itself.
                return Err(JobError::new(format!(
                    "`providers.{name}.api_key_env` must be the name of an environment variable, not the key"
                )));
            }
            (Some(variable), ..) => provider.api_key_env(variable),
            (None, Some(command), _) => {
                let (secrets, name) = (Arc::clone(&self.secrets), name.to_owned());
                let on_key = KeyObserver(Box::new(move |parts| secrets.add_fetched(&name, parts)));
                Ok(provider.observed_key_command(command.clone(), job.folder.clone(), Some(on_key)))
            }
            // A provider's own key is not sent to another address unless the file says so.
            (None, None, Some(built_in)) if table.base_url.is_none() => built_in.authorize(provider),
            (None, None, _) if table.headers.is_empty() => Ok(provider.with_aws_variables().unwrap_or(provider)),
            (None, None, _) => Ok(provider),
        }
        .map_err(|error| invalid("api_key_env", &error))?;
        provider.fetch_key().await.map_err(|why| invalid("api_key_command", &why))?;
        for (header, value) in &table.headers {
            let value = expand_env(value).map_err(|why| invalid("headers", &why))?;
            provider = provider.header(header, &value).map_err(|error| invalid("headers", &error))?;
        }
        if name == SIM && table.base_url.is_none() {
            // Both ends are in this process, so a socket for each request would cost two file descriptors.
            provider = provider.h2c(true).batch_poll(SIM_BATCH_WAIT).batch_gather(SIM_BATCH_WAIT);
        }
        apply!(provider, table; h2c, max_streams, requests_per_minute, tokens_per_minute, max_in_flight, stream, timeout);
        apply!(provider, table; idle_timeout, max_retries, prompt_cache, native_output, use_max_completion_tokens);
        apply!(provider, table; batch_poll, batch_gather, batch_size, price_factor);
        if table.price_factor.is_some_and(|factor| !(factor > 0.0 && factor <= 100.0)) {
            return Err(invalid("price_factor", &"`price_factor` must be above 0 and up to 100"));
        }
        Ok(with_changes(provider, table.supports.as_ref()))
    }

    /// Returns its base URL.
    async fn start_simulator(&mut self, job: &JobSpec) -> Result<String> {
        let started = Simulator::start(job.file.sim.clone(), (Ipv4Addr::LOCALHOST, 0).into()).await;
        let simulator = started.map_err(|error| job.error(&["sim"], error))?;
        let base_url = simulator.base_url();
        self.simulator = Some(simulator);
        Ok(base_url)
    }
}

fn with_changes(provider: Provider, changes: Option<&CapabilityChanges>) -> Provider {
    let Some(changes) = changes.cloned() else { return provider };
    provider.supports(move |supports| changes.apply(supports))
}
