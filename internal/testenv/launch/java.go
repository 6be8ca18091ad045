package launch

import (
	"context"
	"crypto/sha256"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// KafkaVersion is the release of Apache Kafka that this package runs.
const KafkaVersion = "4.4.0"

// KafkaJars returns the class path of Kafka's broker, tools and Connect runtime.
func KafkaJars(ctx context.Context) (string, error) {
	return Jars(ctx,
		"org.apache.kafka:kafka_2.13:"+KafkaVersion,
		"org.apache.kafka:kafka-tools:"+KafkaVersion,
		"org.slf4j:slf4j-simple:1.7.36")
}

// Jars resolves Maven artifacts, each "group:artifact:version", with their
// runtime dependencies, and returns a class path of the form "directory/*".
// Only the first call on a machine needs Maven. The error wraps ErrNotInstalled
// if Maven or Java 17 is missing.
func Jars(ctx context.Context, artifacts ...string) (string, error) {
	pom, err := pomFor(artifacts)
	if err != nil {
		return "", err
	}
	if err := checkJava(ctx); err != nil {
		return "", err
	}
	cache, err := CacheDir()
	if err != nil {
		return "", err
	}
	dir := filepath.Join(cache, fmt.Sprintf("jars-%.6x", sha256.Sum256(pom)))
	if _, err := os.Stat(dir); err != nil {
		if err := fetchJars(ctx, pom, dir); err != nil {
			return "", fmt.Errorf("fetch %s: %w", artifacts[0], err)
		}
	}
	return filepath.Join(dir, "*"), nil
}

var coordinates = regexp.MustCompile(`^([\w.-]+):([\w.-]+):([\w.-]+)$`)

func pomFor(artifacts []string) ([]byte, error) {
	pom := []byte(`<project><modelVersion>4.0.0</modelVersion>` +
		`<groupId>eventkit</groupId><artifactId>jars</artifactId><version>1</version><dependencies>`)
	for _, artifact := range artifacts {
		if !coordinates.MatchString(artifact) {
			return nil, fmt.Errorf("artifact is %q, want group:artifact:version", artifact)
		}
		pom = append(pom, coordinates.ReplaceAllString(artifact,
			`<dependency><groupId>$1</groupId><artifactId>$2</artifactId><version>$3</version></dependency>`)...)
	}
	return append(pom, `</dependencies></project>`...), nil
}

// fetchJars fills dir by a rename, so that it is complete if it exists.
func fetchJars(ctx context.Context, pom []byte, dir string) error {
	maven, err := Find("mvn")
	if err != nil {
		return err
	}
	work, err := os.MkdirTemp(filepath.Dir(dir), "fetching-")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(work) }()
	if err := os.WriteFile(filepath.Join(work, "pom.xml"), pom, 0o600); err != nil {
		return err
	}
	jars := filepath.Join(work, "jars")
	cmd := command(maven, "--batch-mode", "--quiet", "org.apache.maven.plugins:maven-dependency-plugin:3.6.1:copy-dependencies",
		"-DincludeScope=runtime", "-DoutputDirectory="+jars)
	cmd.Dir = work
	if err := Run(ctx, cmd); err != nil {
		return err
	}
	if err := os.Rename(jars, dir); err != nil && !os.IsExist(err) { // another program may have won the race
		return err
	}
	return nil
}

var javaVersion = regexp.MustCompile(`version "(\d+)`)

func checkJava(ctx context.Context) error {
	output, _ := exec.CommandContext(ctx, "java", "-version").CombinedOutput()
	if err := ctx.Err(); err != nil {
		return err
	}
	if match := javaVersion.FindSubmatch(output); match != nil {
		if major, _ := strconv.Atoi(string(match[1])); major >= 17 {
			return nil
		}
	}
	return fmt.Errorf("java 17 or later is %w", ErrNotInstalled)
}

// quickJVM trades peak speed for a fast start and few threads.
var quickJVM = []string{"-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1"}

// Java returns the command, for Start or Run, that runs a main class. Options
// for the JVM may come before the class in args.
func Java(classPath string, args ...string) *exec.Cmd {
	return command("java", append([]string{
		"-cp", classPath, "-XX:-UsePerfData", "-Djava.net.preferIPv4Stack=true", "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
		"-Dorg.slf4j.simpleLogger.showDateTime=true", "-Dorg.slf4j.simpleLogger.dateTimeFormat=HH:mm:ss.SSS",
	}, args...)...)
}

// KafkaTool runs one of Kafka's own programs, such as
// org.apache.kafka.tools.ConsoleProducer or
// org.apache.kafka.tools.consumer.ConsoleConsumer, and returns what it printed.
func KafkaTool(ctx context.Context, stdin, class string, args ...string) (string, error) {
	classPath, err := KafkaJars(ctx)
	if err != nil {
		return "", err
	}
	var stdout strings.Builder
	cmd := Java(classPath, slices.Concat(quickJVM, []string{"-Dfile.encoding=UTF-8", class}, args)...)
	cmd.Stdin, cmd.Stdout = strings.NewReader(stdin), &stdout
	err = Run(ctx, cmd)
	return stdout.String(), err
}
