//! The Retail Prices API. It is public, and never gets a token.

use serde_json::Value;
use url::Url;

use super::arm::PAGE_LIMIT;
use super::errors;
use super::set_model::{is, text};
use super::transport::{self, Transport};
use crate::domain::fault::{Advice, Fault};
use crate::domain::price::Rates;

pub struct RetailPrices {
    pub url: Url,
    pub transport: Transport,
}

impl RetailPrices {
    pub async fn rates(&self, location: &str, size: &str) -> Result<Rates, Fault> {
        let quoted = |text: &str| text.replace('\'', "''");
        let filter = format!(
            "serviceName eq 'Virtual Machines' and priceType eq 'Consumption' and armRegionName eq '{}' and armSkuName eq '{}'",
            quoted(location),
            quoted(size)
        );
        let mut url = self.url.clone();
        url.query_pairs_mut().append_pair("$filter", &filter);
        let mut rows = Vec::new();
        for _ in 0..PAGE_LIMIT {
            let reply = transport::send(&self.transport, transport::request(http::Method::GET, url.as_str())?).await?;
            if !reply.status().is_success() {
                return Err(errors::from_response(&reply));
            }
            let page: Value = transport::parse(reply.body())?;
            rows.extend(page["Items"].as_array().into_iter().flatten().filter_map(|row| Row::new(row, location, size)));
            let Some(next) = text(&page["NextPageLink"]) else { return Ok(rates(rows)) };
            let next = Url::parse(&next).ok().filter(|next| next.origin() == self.url.origin() && *next != url);
            url = next.ok_or_else(|| {
                Fault::new(
                    Advice::Report,
                    "ForeignHost",
                    "the next page of prices is on another host, or is the same page",
                )
            })?;
        }
        Err(Fault::new(Advice::Report, "TooManyPages", format!("the price list has more than {PAGE_LIMIT} pages")))
    }
}

pub struct Row {
    since: String,
    windows: bool,
    spot: bool,
    price: f64,
}

impl Row {
    /// `None` for anything but this size's pay-as-you-go hour.
    pub fn new(row: &Value, location: &str, size: &str) -> Option<Self> {
        let has =
            |field: &str, words: &str| row[field].as_str().is_some_and(|text| text.to_lowercase().contains(words));
        let named = |words: &str| has("skuName", words) || has("meterName", words);
        let wanted = is(&row["armSkuName"], size)
            && is(&row["armRegionName"], location)
            && is(&row["type"], "Consumption")
            && is(&row["unitOfMeasure"], "1 Hour")
            && !named("low priority")
            && !has("productName", "cloud services")
            && !has("productName", "cloudservices");
        Some(Self {
            since: text(&row["effectiveStartDate"]).unwrap_or_default(),
            windows: has("productName", "windows"),
            spot: named(" spot"),
            price: row["retailPrice"].as_f64().filter(|price| wanted && *price > 0.0)?,
        })
    }
}

/// Of several rows for one product, the newest counts.
pub fn rates(mut rows: Vec<Row>) -> Rates {
    rows.sort_by(|a, b| a.since.cmp(&b.since));
    let mut rates = Rates::default();
    rows.into_iter().for_each(|row| rates.set(row.windows, row.spot, row.price));
    rates
}
