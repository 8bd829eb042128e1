//! Reading a settings file however it was saved: JSON or YAML, UTF-8 or UTF-16, any line ends.

use std::io::Read;
use std::path::Path;

use serde::de::{Deserialize, Deserializer, MapAccess, Visitor};
use serde_json::Value;

const SIZE_LIMIT: u64 = 1 << 20;

/// A file's top-level keys in order, repeats included.
#[derive(Default)]
pub struct Document(Vec<(String, Value)>);

impl Document {
    pub fn read(path: &Path) -> Result<Self, String> {
        let text = read_text(path)?;
        let start = text.trim_start();
        if start.is_empty() {
            Ok(Self::default())
        } else if start.starts_with('{') || start.starts_with("//") || start.starts_with("/*") {
            // YAML would take a JSON file's comments for parts of its keys.
            serde_json::from_str(&text).map_err(|error| format!("it is not valid JSON ({error}); correct that place"))
        } else {
            // The parser's own words may quote the file, and so a secret.
            serde_yaml_ng::from_str(&text).map_err(|error| {
                let place = error.location().map(|at| format!(" at line {} column {}", at.line(), at.column()));
                format!(
                    "it is neither a JSON object nor a YAML mapping{}; write it as key and value",
                    place.unwrap_or_default()
                )
            })
        }
    }

    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|(key, _)| key.trim())
    }

    /// The value of a key in any letter case. A null or blank value counts as absent.
    pub fn get(&self, name: &str) -> Result<Option<&Value>, String> {
        let blank = |value: &Value| value.is_null() || value.as_str().is_some_and(|text| text.trim().is_empty());
        let mut found = self.0.iter().filter(|(key, value)| key.trim().eq_ignore_ascii_case(name) && !blank(value));
        let Some((first_key, first)) = found.next() else { return Ok(None) };
        match found.find(|(_, value)| value != first) {
            Some((key, _)) => {
                Err(format!("the keys {first_key} and {key} are one setting with two values; remove one"))
            }
            None => Ok(Some(first)),
        }
    }
}

impl<'de> Deserialize<'de> for Document {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Pairs;
        impl<'de> Visitor<'de> for Pairs {
            type Value = Document;

            fn expecting(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
                formatter.write_str("keys and values")
            }

            fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Document, A::Error> {
                std::iter::from_fn(|| map.next_entry().transpose()).collect::<Result<_, _>>().map(Document)
            }
        }
        deserializer.deserialize_map(Pairs)
    }
}

pub fn read_bytes(path: &Path) -> Result<Vec<u8>, String> {
    let mut bytes = Vec::new();
    std::fs::File::open(path)
        .and_then(|file| file.take(SIZE_LIMIT + 1).read_to_end(&mut bytes))
        .map_err(|error| format!("it cannot be read ({error}); check the path and its permissions"))?;
    if bytes.len() as u64 > SIZE_LIMIT {
        return Err("it is larger than 1 MiB; check that the path names the right file".into());
    }
    Ok(bytes)
}

pub fn read_text(path: &Path) -> Result<String, String> {
    let text = decode(&read_bytes(path)?).ok_or("it is neither UTF-8 nor UTF-16 text; save it as UTF-8")?;
    // DOS tools end a file with Ctrl-Z, and some editors pad it with NUL.
    Ok(text.trim_start_matches('\u{feff}').trim_end_matches(['\0', '\u{1a}']).to_owned())
}

fn decode(bytes: &[u8]) -> Option<String> {
    // With no byte-order mark, UTF-16 still shows in the zero half of its first character.
    let unit: fn([u8; 2]) -> u16 = match bytes {
        [0xff, 0xfe, ..] | [1..=0x7f, 0, ..] => u16::from_le_bytes,
        [0xfe, 0xff, ..] | [0, 1..=0x7f, ..] => u16::from_be_bytes,
        _ => return String::from_utf8(bytes.to_vec()).ok(),
    };
    let (pairs, []) = bytes.as_chunks::<2>() else { return None };
    char::decode_utf16(pairs.iter().copied().map(unit)).collect::<Result<_, _>>().ok()
}
