// Package acceptance has only tests. They use eventkit as a service and its
// operator do, through the public packages and eventctl: in the deployments that
// docs/deployment.md describes, watched as docs/observability.md describes.
package acceptance
