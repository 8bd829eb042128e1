//! Calls to Resource Manager: the host check, budgets, the token, read retries and paging.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::{Method, Request, Response};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use tower::ServiceExt;
use tower::retry::{Policy, Retry};
use url::Url;

use super::auth::Tokens;
use super::budget::{Budgets, Call, Charge, Reach};
use super::metrics::{Metrics, remaining};
use super::transport::{self, Transport};
use super::{COMPUTE_API, errors};
use crate::domain::fault::{Advice, Fault};

/// No real list comes near this, even at a few items a page.
pub const PAGE_LIMIT: usize = 1000;

#[derive(Clone)]
pub struct Arm(Arc<Inner>);

struct Inner {
    endpoint: Url,
    subscription: String,
    tokens: Tokens,
    transport: Transport,
    budgets: Budgets,
    metrics: Metrics,
}

/// `value` is required: a reply without it must not pass for an empty list.
#[derive(Deserialize)]
pub struct Page<T> {
    pub value: Vec<T>,
    #[serde(rename = "nextLink")]
    next_link: Option<String>,
}

impl Arm {
    pub fn new(endpoint: Url, subscription: String, tokens: Tokens, transport: Transport, metrics: Metrics) -> Self {
        Self(Arc::new(Inner { endpoint, subscription, tokens, transport, budgets: Budgets::default(), metrics }))
    }

    pub fn endpoint(&self) -> &Url {
        &self.0.endpoint
    }

    pub fn subscription(&self) -> &str {
        &self.0.subscription
    }

    /// A URL under the subscription. Each segment is escaped, so a name stays one segment.
    pub fn url(&self, segments: &[&str], api_version: &str) -> Url {
        let mut url = self.0.endpoint.clone();
        if let Ok(mut path) = url.path_segments_mut() {
            path.clear().extend(["subscriptions", &self.0.subscription]).extend(segments);
        }
        url.query_pairs_mut().clear().append_pair("api-version", api_version);
        url
    }

    /// The URL of a Compute resource in a resource group.
    pub fn compute_url(&self, resource_group: &str, segments: &[&str]) -> Url {
        self.url(
            &[&["resourceGroups", resource_group, "providers", "Microsoft.Compute"], segments].concat(),
            COMPUTE_API,
        )
    }

    pub async fn get(&self, url: &str, charge: &Charge) -> Result<Response<Bytes>, Fault> {
        let once = tower::service_fn(|()| async { self.send(transport::request(Method::GET, url)?, charge).await });
        Retry::new(ReadRetries(0), once).oneshot(()).await
    }

    /// Every page or an error. `keep` sees each item as its page arrives, so pages do not pile up.
    pub async fn list<T: DeserializeOwned, U>(
        &self,
        url: Url,
        charge: &Charge,
        mut keep: impl FnMut(T) -> Option<U>,
    ) -> Result<Vec<U>, Fault> {
        let (mut items, mut next, mut charge) = (Vec::new(), String::from(url), charge.clone());
        for _ in 0..PAGE_LIMIT {
            let page: Page<T> = transport::parse(self.get(&next, &charge).await?.body())?;
            items.extend(page.value.into_iter().filter_map(&mut keep));
            match page.next_link.filter(|link| !link.is_empty()) {
                Some(link) if link == next => break,
                Some(link) => next = link,
                None => return Ok(items),
            }
            // Giving up now would waste the pages that are already paid for.
            charge.follows = true;
        }
        Err(Fault::new(
            Advice::Report,
            "TooManyPages",
            format!("the list goes round in a circle, or has more than {PAGE_LIMIT} pages"),
        ))
    }

    /// Sends a request once. Any status but a success is an error.
    pub async fn send(&self, mut request: Request<Bytes>, charge: &Charge) -> Result<Response<Bytes>, Fault> {
        let Inner { endpoint, tokens, transport, budgets, metrics, .. } = &*self.0;
        let target = Url::parse(&request.uri().to_string()).ok();
        if !target.is_some_and(|url| url.origin() == endpoint.origin() && url.username().is_empty()) {
            let (host, ours) = (request.uri().host().unwrap_or_default(), endpoint.origin().ascii_serialization());
            return Err(Fault::new(
                Advice::Report,
                "ForeignHost",
                format!("a reply pointed to {host}, but the token goes only to {ours}"),
            )
            .unsent());
        }
        let token = tokens.header().await?;
        budgets.spend(charge).await?;
        request.headers_mut().insert(http::header::AUTHORIZATION, token.clone());
        let response = transport::send(transport, request).await;
        metrics.called(charge.call, response.as_ref().ok());
        let response = response?;
        if response.status().is_success() {
            return Ok(response);
        }
        if response.status() == http::StatusCode::UNAUTHORIZED {
            tokens.reject(&token).await;
        }
        let fault = errors::from_response(&response);
        if let Advice::Wait(time) = fault.advice {
            metrics.throttled(charge.call);
            budgets.shut(charge, reach(charge.call, &fault, &response), time);
        }
        Err(fault)
    }
}

/// Which bucket a 429 came from. In doubt, the whole policy is shut.
fn reach(call: Call, fault: &Fault, response: &Response<Bytes>) -> Reach {
    let spent = |suffix: &str| remaining(response).any(|(policy, left)| left == 0 && policy.ends_with(suffix));
    if fault.code == "SubscriptionRequestsThrottled" {
        Reach::Gateway
    } else if call == Call::AksResize || (spent("Resource") && !spent("SubscriptionMaximum")) {
        Reach::Resource
    } else {
        Reach::Policy
    }
}

/// Two quick retries hide a blip. Anything longer is the caller's to schedule.
#[derive(Clone)]
struct ReadRetries(u32);

impl<T> Policy<(), T, Fault> for ReadRetries {
    type Future = tokio::time::Sleep;

    fn retry(&mut self, (): &mut (), result: &mut Result<T, Fault>) -> Option<Self::Future> {
        let fault = result.as_ref().err()?;
        self.0 += 1;
        let passing = matches!(fault.advice, Advice::Unsure | Advice::Retry) && !fault.unsent;
        (passing && self.0 <= 2).then(|| tokio::time::sleep(Duration::from_millis(fastrand::u64(100..300)) * self.0))
    }

    fn clone_request(&mut self, (): &()) -> Option<()> {
        Some(())
    }
}
