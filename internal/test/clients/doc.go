// Package clients runs Kafka's own tools and the common clients against 'foldlog serve'. It is a module
// of its own so that the product depends on none of them. 'make test-clients' fetches and runs them.
package clients
