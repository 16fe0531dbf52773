mod date;
#[cfg(feature = "java-regex")]
mod properties;
#[cfg(feature = "java-regex")]
mod regex;
