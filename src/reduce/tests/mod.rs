//! Every kernel against a naive oracle.
