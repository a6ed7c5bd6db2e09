//! How the CLI reads an HTTP error from the Messages API.

use maestro_protocols::claude::{ErrorClass, RateLimit, RateLimitStatus, TerminalReason, Window};

use crate::script::Delivery;

/// Asked to wait for more seconds than this, the CLI fails the turn at once.
const LONGEST_RETRY_AFTER: u64 = 60;

pub struct Failure {
    pub status: u16,
    pub text: String,
    pub class: ErrorClass,
    pub reason: TerminalReason,
    /// The class that `api_retry` reports, if the CLI tries again.
    pub retried_as: Option<ErrorClass>,
}

impl Failure {
    pub fn new(code: u16, message: &str, delivery: &Delivery) -> Self {
        let says = |phrase| code == 400 && message.to_lowercase().contains(phrase);
        let too_long = says("prompt is too long");
        let class = match code {
            _ if too_long => ErrorClass::InvalidRequest,
            _ if says("credit balance is too low") => ErrorClass::BillingError,
            401 | 403 => ErrorClass::AuthenticationFailed,
            404 => ErrorClass::ModelNotFound,
            429 => ErrorClass::RateLimit,
            500.. => ErrorClass::ServerError,
            _ => ErrorClass::Unknown,
        };
        let retry_after = delivery.header("retry-after").and_then(|seconds| seconds.parse().ok());
        let retried_as = match code {
            _ if code == 429
                && usage_window(delivery, true)
                    .is_some_and(|window| window.status == RateLimitStatus::Rejected)
                || retry_after > Some(LONGEST_RETRY_AFTER) =>
            {
                None
            }
            529 => Some(ErrorClass::Overloaded),
            401 | 408 | 409 | 429 | 500.. => Some(class),
            _ => None,
        };
        let reason = if too_long { TerminalReason::PromptTooLong } else { TerminalReason::ApiError };
        Self { status: code, text: format!("API Error: {code} {message}"), class, reason, retried_as }
    }
}

/// What the API's headers say of a subscription's window. A call that was served was not rejected.
pub fn usage_window(delivery: &Delivery, has_failed: bool) -> Option<RateLimit> {
    let header = |name| delivery.header(&format!("anthropic-ratelimit-unified-{name}"));
    let is_rejected = header("status")? == "rejected" && has_failed;
    let five_hours = || {
        Some(Window {
            utilization: header("5h-utilization")?.parse().ok()?,
            resets_at: header("5h-reset")?.parse().ok()?,
        })
    };
    Some(RateLimit {
        status: if is_rejected { RateLimitStatus::Rejected } else { RateLimitStatus::Allowed },
        resets_at: header("reset").and_then(|at| at.parse().ok()),
        unified_windows: five_hours().map(|window| ("five_hour".into(), window)).into_iter().collect(),
        is_using_overage: false,
    })
}

#[cfg(test)]
mod tests {
    use ErrorClass::*;

    use super::*;
    use crate::script::{Cue, Fault};

    fn failure(script: &str) -> Failure {
        let delivery = Cue { script, ..Cue::default() }.step().delivery;
        let Some(Fault::Status { code, message }) = delivery.fault(1) else { panic!("{script} succeeds") };
        Failure::new(*code, message, &delivery)
    }

    #[test]
    fn statuses_are_classed_and_retried_as_the_cli_does() {
        for (script, class, retried_as) in [
            ("[[status 400]]", Unknown, None),
            ("[[status 400 Your credit balance is too low]]", BillingError, None),
            ("[[status 400 Prompt is too long]]", InvalidRequest, None),
            ("[[status 401]]", AuthenticationFailed, Some(AuthenticationFailed)),
            ("[[status 403]]", AuthenticationFailed, None),
            ("[[status 404]]", ModelNotFound, None),
            ("[[header retry-after 60]] [[status 429]]", RateLimit, Some(RateLimit)),
            ("[[header retry-after 61]] [[status 429]]", RateLimit, None),
            ("[[status 500]]", ServerError, Some(ServerError)),
            ("[[status 529]]", ServerError, Some(Overloaded)),
        ] {
            let failure = failure(script);
            assert_eq!((failure.class, failure.retried_as), (class, retried_as), "{script}");
        }
    }

    #[test]
    fn a_usage_limit_names_its_reset_and_is_not_retried() {
        let script = "[[header anthropic-ratelimit-unified-status rejected]] \
             [[header anthropic-ratelimit-unified-reset 1798914157]] [[status 429]]";
        let window = usage_window(&Cue { script, ..Cue::default() }.step().delivery, true).unwrap();
        assert_eq!((window.status, window.resets_at), (RateLimitStatus::Rejected, Some(1_798_914_157)));
        assert_eq!(failure(script).retried_as, None);
    }
}
