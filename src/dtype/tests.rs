//! Names, codes and conversions.
