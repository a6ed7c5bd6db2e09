//! How the CLI reads an HTTP error from the Messages API.

use maestro_protocols::claude::{ErrorClass, RateLimit, RateLimitStatus, TerminalReason};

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
    pub usage_limit: Option<RateLimit>,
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
        let rejected = delivery.header("anthropic-ratelimit-unified-status") == Some("rejected");
        let usage_limit = (code == 429 && rejected).then(|| RateLimit {
            status: RateLimitStatus::Rejected,
            resets_at: delivery.header("anthropic-ratelimit-unified-reset").and_then(|at| at.parse().ok()),
        });
        let retry_after = delivery.header("retry-after").and_then(|seconds| seconds.parse().ok());
        let retried_as = match code {
            _ if usage_limit.is_some() || retry_after > Some(LONGEST_RETRY_AFTER) => None,
            529 => Some(ErrorClass::Overloaded),
            401 | 408 | 409 | 429 | 500.. => Some(class),
            _ => None,
        };
        let reason = if too_long { TerminalReason::PromptTooLong } else { TerminalReason::ApiError };
        Self {
            status: code,
            text: format!("API Error: {code} {message}"),
            class,
            reason,
            retried_as,
            usage_limit,
        }
    }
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
        let failure = failure(
            "[[header anthropic-ratelimit-unified-status rejected]] \
             [[header anthropic-ratelimit-unified-reset 1798914157]] [[status 429]]",
        );
        assert_eq!(failure.usage_limit.unwrap().resets_at, Some(1_798_914_157));
        assert_eq!(failure.retried_as, None);
    }
}
