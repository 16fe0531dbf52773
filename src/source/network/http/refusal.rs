//! The answers to requests that are not stored.

use actix_web::HttpResponse;
use actix_web::http::{StatusCode, header};

use crate::event::DeliveryError;
use crate::net::OverBudget;

#[derive(Debug, thiserror::Error)]
pub(super) enum Refusal {
    #[error("{0:.300}")]
    Malformed(String),
    #[error("the bearer token is missing or wrong")]
    Unauthorized,
    #[error("use POST")]
    Method,
    #[error("the body stopped coming")]
    Stalled,
    #[error("the body is over {0} bytes; split it")]
    TooLarge(usize),
    #[error("{0}")]
    Unsupported(&'static str),
    #[error(transparent)]
    Busy(#[from] OverBudget),
    #[error(transparent)]
    NotStored(#[from] DeliveryError),
}

impl Refusal {
    pub(super) fn response(&self) -> HttpResponse {
        let (status, advice) = match self {
            Self::Malformed(_) => (StatusCode::BAD_REQUEST, None),
            Self::Unauthorized => {
                (StatusCode::UNAUTHORIZED, Some((header::WWW_AUTHENTICATE, "Bearer")))
            }
            Self::Method => (StatusCode::METHOD_NOT_ALLOWED, Some((header::ALLOW, "GET, POST"))),
            Self::Stalled => (StatusCode::REQUEST_TIMEOUT, None),
            Self::TooLarge(_) | Self::NotStored(DeliveryError::TooLarge) => {
                (StatusCode::PAYLOAD_TOO_LARGE, None)
            }
            Self::Unsupported(_) => (StatusCode::UNSUPPORTED_MEDIA_TYPE, None),
            Self::Busy(_) | Self::NotStored(_) => {
                (StatusCode::SERVICE_UNAVAILABLE, Some((header::RETRY_AFTER, "1")))
            }
        };
        let mut response = HttpResponse::build(status);
        if let Some(advice) = advice {
            response.insert_header(advice);
        }
        response.insert_header((header::X_CONTENT_TYPE_OPTIONS, "nosniff"));
        response.content_type("text/plain; charset=utf-8").body(format!("{self}\n"))
    }
}
