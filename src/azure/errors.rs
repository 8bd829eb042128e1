//! The one table that says what to do about each of Azure's errors.

use std::time::Duration;

use bytes::Bytes;
use http::Response;
use serde_json::Value;

use super::transport::header;
use crate::domain::fault::Advice::{Gone, Partly, Report, Reread, Retry, SoldOut, TakeTurns, Unsure, Wait};
use crate::domain::fault::{Advice, Fault, Share};

const DEFAULT_WAIT: Duration = Duration::from_secs(10);
/// Azure has been seen to ask for 20 minutes. Much more is a mistake that must not stop us for good.
const LONGEST_WAIT: Duration = Duration::from_secs(3600);

/// Codes, words that the message must hold, and the advice. Any other code is reported.
const TABLE: &[(&[&str], &str, Advice)] = &[
    (
        &["QuotaExceeded", "ResourceQuotaExceeded", "ErrCode_InsufficientVCPUQuota", "InsufficientVCPUQuota"],
        "",
        Partly(None),
    ),
    (&["OperationNotAllowed"], "quota", Partly(None)),
    (&["InsufficientSubnetSize", "SubnetIsFull", "PublicIPCountLimitReached"], "", Partly(None)),
    (&["ZonalAllocationFailed", "AllocationFailed", "SkuNotAvailable"], "", SoldOut),
    (&["OverconstrainedAllocationRequest", "OverconstrainedZonalAllocationRequest"], "", SoldOut),
    (&["TooManyRequests", "SubscriptionRequestsThrottled", "Throttled"], "", Wait(DEFAULT_WAIT)),
    (&["PreconditionFailed", "EtagMismatch"], "", Reread),
    (&["OperationNotAllowed"], "in progress", Reread),
    (&["OperationNotAllowed"], "in-progress", Reread),
    (&["InvalidParameter", "BadRequest", "OperationNotAllowed", "NotFound"], "not an active", Reread),
    (&["OperationPreempted"], "", Unsure),
    (&["RetryableError", "RetryableErrorDueToAnotherOperation", "ReferencedResourceNotProvisioned"], "", TakeTurns),
    (&["AnotherOperationInProgress", "NetworkingInternalOperationError"], "", TakeTurns),
    (&["Conflict", "InternalExecutionError", "InternalOperationError", "InternalServerError"], "", Retry),
    (&["GatewayTimeout", "BadGatewayConnection", "ServiceUnavailable"], "", Retry),
    (&["ExpiredAuthenticationToken", "InvalidAuthenticationToken"], "", Retry),
    (&["ResourceNotFound", "NotFound", "ParentResourceNotFound", "ResourceGroupNotFound"], "", Gone),
];

/// Codes that only say that something inside went wrong.
const WRAPPERS: [&str; 4] =
    ["ResourceOperationFailure", "ResourceDeploymentFailure", "DeploymentFailed", "MultipleErrorsOccurred"];

fn advise(code: &str, message: &str) -> Advice {
    let lower = message.to_lowercase();
    let fits = |(codes, words, _): &&(&[&str], &str, Advice)| {
        codes.iter().any(|known| known.eq_ignore_ascii_case(code)) && lower.contains(words)
    };
    match TABLE.iter().find(fits).map_or(Report, |(.., advice)| *advice) {
        Partly(_) => Partly(share(&lower)),
        advice => advice,
    }
}

/// How much room is left, where the message gives the figures.
fn share(message: &str) -> Option<Share> {
    let after = |words: &str| -> Option<u32> {
        message.split_once(words)?.1.trim_start().split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()
    };
    let compute =
        || Some((after("current limit:")?.saturating_sub(after("current usage:")?), after("additional required:")?));
    let aks = || Some((after("vcpu quota")?, after("requested quota")?));
    compute().or_else(aks).map(|(free, wanted)| Share { free, wanted })
}

/// The failure that a VM's own status names.
pub fn from_code(code: &str, message: &str) -> Fault {
    after_the_fact(Fault::new(advise(code, message), code, message))
}

/// The failure that an operation ended with.
pub fn from_operation(error: &Value) -> Fault {
    after_the_fact(
        most_telling(error).unwrap_or_else(|| Fault::new(Report, "", "the operation failed, and Azure gave no reason")),
    )
}

/// The write was applied, so waiting or reading again comes down to trying again.
fn after_the_fact(fault: Fault) -> Fault {
    if matches!(fault.advice, Wait(_) | Reread) { Fault { advice: Retry, ..fault } } else { fault }
}

/// The failure in a reply that is no success.
pub fn from_response(response: &Response<Bytes>) -> Fault {
    let status = response.status().as_u16();
    let body = serde_json::from_slice(response.body()).unwrap_or(Value::Null);
    let fault = most_telling(&body)
        .unwrap_or_else(|| Fault::new(Report, &format!("Http{status}"), response.status().to_string()));
    let advice = match (status, fault.advice) {
        // Whatever the code, a server that failed may have applied the write first.
        (408 | 500.., _) => Unsure,
        // The network provider also answers 429 for a resource that is merely busy.
        (429, TakeTurns) => TakeTurns,
        (429, _) | (_, Wait(_)) => Wait(retry_after(response).unwrap_or(DEFAULT_WAIT).max(Duration::from_secs(1))),
        (412, _) | (_, Unsure) => Reread,
        (401, _) => Retry,
        (404, Report) => Gone,
        (_, advice) => advice,
    };
    Fault { advice, request_id: request_id(response), ..fault }
}

pub fn retry_after(response: &Response<Bytes>) -> Option<Duration> {
    header(response, "retry-after")?.trim().parse().ok().map(|seconds| Duration::from_secs(seconds).min(LONGEST_WAIT))
}

pub fn request_id(response: &Response<Bytes>) -> Option<String> {
    header(response, "x-ms-request-id").or(header(response, "x-ms-correlation-request-id")).map(str::to_owned)
}

/// Searches both envelopes and all nested details. Of equals, the outermost wins.
fn most_telling(error: &Value) -> Option<Fault> {
    let message = error["message"].as_str().unwrap_or_default();
    // AKS passes Compute's errors on as text, in the form Code="ZonalAllocationFailed".
    let quoted = message.split("Code=\"").skip(1).filter_map(|rest| rest.split('"').next());
    let codes = [&error["code"], &error["subcode"]].into_iter().filter_map(Value::as_str).chain(quoted);
    let own = codes.filter(|code| !code.is_empty()).map(|code| Fault::new(advise(code, message), code, message));
    let details = error["details"].as_array().into_iter().flatten();
    let nested = [&error["error"], &error["innererror"]].into_iter().filter(|inner| inner.is_object()).chain(details);
    let all: Vec<Fault> = own.chain(nested.filter_map(most_telling)).collect();
    all.into_iter().rev().max_by_key(|fault| (fault.advice, !WRAPPERS.contains(&fault.code.as_str())))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_most_telling_error_decides_in_either_envelope() {
        let nested = |code: &str| json!({"code": "ResourceOperationFailure", "details": [{"code": "Conflict", "details": [{"code": code}]}]});
        let plain = |code: &str, message: &str| json!({"code": code, "message": message, "details": null});
        let cases = [
            (409, nested("ZonalAllocationFailed"), "ZonalAllocationFailed", SoldOut),
            (409, nested("RetryableError"), "RetryableError", TakeTurns),
            (409, nested("Novel"), "Conflict", Retry),
            (409, plain("OperationNotAllowed", "there's an in progress operation"), "OperationNotAllowed", Reread),
            (409, plain("OperationNotAllowed", "exceeding approved quota"), "OperationNotAllowed", Partly(None)),
            (409, plain("OperationNotAllowed", "not on a dedicated host"), "OperationNotAllowed", Report),
            (400, plain("ReconcileFailed", r#"Code="SubnetIsFull" Message="x""#), "SubnetIsFull", Partly(None)),
            (412, plain("PreConditionFailed", ""), "PreConditionFailed", Reread),
            (429, plain("Throttled", ""), "Throttled", Wait(DEFAULT_WAIT)),
            (502, plain("BadRequest", ""), "BadRequest", Unsure),
            (403, json!("no JSON object"), "Http403", Report),
        ];
        for (status, error, code, advice) in cases {
            for body in [json!({"error": error}), error] {
                let fault = from_response(&Response::builder().status(status).body(body.to_string().into()).unwrap());
                assert_eq!((fault.code.as_str(), fault.advice), (code, advice), "{body}");
            }
        }
    }
}
