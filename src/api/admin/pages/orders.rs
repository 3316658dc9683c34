//! Orders from the pages. A GET previews an order, and a POST confirms that preview.

use axum::{
    extract::RawForm,
    http::StatusCode,
    response::{IntoResponse, Redirect, Response},
};

use super::{
    frame::Page,
    parts,
    preview::{self, Submission},
    visit::{Done, Visit},
};
use crate::api::admin::{
    Refusal,
    orders::receipt_id,
    views::{OrderRequest, OrderResult},
};

pub async fn preview(visit: Visit, RawForm(query): RawForm) -> Response {
    let content = async {
        if !visit.may_act {
            return Err(Refusal::Forbidden("You are signed in to read only.".into()));
        }
        let submission = Submission::parse(&query)?;
        let results = visit.admin.order(&submission.to_dry_run()).await?;
        Ok(preview::draw(&visit, &submission, results, None))
    };
    Page::fixed("Preview").show(&visit, content.await).await
}

pub async fn confirm(visit: Visit, RawForm(body): RawForm) -> Response {
    let submission = match Submission::parse(&body) {
        Ok(submission) => submission,
        Err(refusal) => return Page::fixed("Not done").show(&visit, Err(refusal)).await,
    };
    let request = OrderRequest {
        who: submission.who.clone(),
        why: submission.why.clone(),
        dry_run: false,
        previewed: Some(submission.previewed.clone()),
        ..submission.to_dry_run()
    };
    let (status, content) = match visit.admin.order(&request).await {
        Ok(results) => return show_result(&request, &results),
        Err(Refusal::Stale(stale)) => (
            StatusCode::CONFLICT,
            preview::draw(&visit, &submission, stale.preview, Some(&stale.error)),
        ),
        Err(refusal) => (refusal.status(), preview::send_again(&submission, &refusal)),
    };
    Page::fixed("Preview")
        .show_with(&visit, status, &content)
        .await
}

fn show_result(request: &OrderRequest, results: &[OrderResult]) -> Response {
    let path = match results {
        [only] if request.order.is_for_machines() => parts::machine_path(&only.subject),
        _ if request.order.is_about_upkeep() => "/upkeep".into(),
        _ => "/".into(),
    };

    let done = Done {
        receipt: receipt_id(request).unwrap_or_default(),
        is_repeat: results
            .iter()
            .all(|result| result.is_repeat || !result.applies),
    };
    let query = serde_urlencoded::to_string(done).expect("it is plain data");
    Redirect::to(&format!("{path}?{query}")).into_response()
}
