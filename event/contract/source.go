package contract

import (
	"cmp"
	"errors"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"path"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/kazmaps/eventkit/event"
)

var eventPackage = reflect.TypeFor[event.Spec]().PkgPath()

// goName identifies a type by import path and name, without type arguments.
type goName struct{ pkg, name string }

// checkSource finds the types that declare a Spec method but are in no catalog.
// Like the go command, it passes over testdata, vendor and hidden directories;
// it passes over tests too.
func (c Contract) checkSource() error {
	listed := map[goName]bool{}
	for _, catalog := range append([]*event.Catalog{c.Catalog}, c.Related...) {
		if catalog == nil {
			return errors.New("contract: Related holds a nil catalog")
		}
		for _, p := range catalog.Payloads() {
			t := reflect.TypeOf(p)
			name, _, _ := strings.Cut(t.Name(), "[")
			listed[goName{strings.ReplaceAll(t.PkgPath(), "%2e", "."), name}] = true
		}
	}

	var problems []error
	root := filepath.Clean(cmp.Or(c.Source, ".")) + string(filepath.Separator) // the separator follows a symbolic link
	err := filepath.WalkDir(root, func(file string, d fs.DirEntry, err error) error {
		if err != nil || file == root {
			return err
		}
		name := d.Name()
		hidden := name[0] == '.' || name[0] == '_'
		if d.IsDir() && (hidden || name == "testdata" || name == "vendor" || name == "node_modules") {
			return filepath.SkipDir
		}
		if !d.IsDir() && !hidden && strings.HasSuffix(name, ".go") && !strings.HasSuffix(name, "_test.go") {
			problems = append(problems, checkFile(file, listed))
		}
		return nil
	})
	if err != nil {
		return fmt.Errorf("contract: Source: %w", err)
	}
	return errors.Join(problems...)
}

func checkFile(file string, listed map[goName]bool) error {
	positions := token.NewFileSet()
	parsed, err := parser.ParseFile(positions, file, nil, parser.SkipObjectResolution)
	if err != nil {
		return err
	}
	pkg, err := importPath(filepath.Dir(file))
	if err != nil {
		return err
	}
	var problems []error
	for _, declaration := range parsed.Decls {
		method, ok := declaration.(*ast.FuncDecl)
		if !ok || !isSpecMethod(method, parsed, pkg) {
			continue
		}
		name := receiverName(method.Recv.List[0].Type)
		if listed[goName{pkg, name}] || listed[goName{"main", name}] && parsed.Name.Name == "main" {
			continue
		}
		problems = append(problems, fmt.Errorf("%s:%d: event type %s is in no catalog: add it to the catalog's list of payloads",
			file, positions.Position(method.Pos()).Line, name))
	}
	return errors.Join(problems...)
}

// isSpecMethod recognises func (T) Spec() event.Spec, however event is imported.
func isSpecMethod(f *ast.FuncDecl, file *ast.File, pkg string) bool {
	if f.Name.Name != "Spec" || f.Recv.NumFields() != 1 || f.Type.Params.NumFields() != 0 || f.Type.Results.NumFields() != 1 {
		return false
	}
	importedAs := func(name string) bool {
		return slices.ContainsFunc(file.Imports, func(i *ast.ImportSpec) bool {
			imported, _ := strconv.Unquote(i.Path.Value)
			return imported == eventPackage && (i.Name == nil && name == "event" || i.Name != nil && i.Name.Name == name)
		})
	}
	switch result := f.Type.Results.List[0].Type.(type) {
	case *ast.Ident:
		return result.Name == "Spec" && (pkg == eventPackage || importedAs("."))
	case *ast.SelectorExpr:
		qualifier, ok := result.X.(*ast.Ident)
		return ok && result.Sel.Name == "Spec" && importedAs(qualifier.Name)
	}
	return false
}

// receiverName returns the T of T, *T or T[P].
func receiverName(receiver ast.Expr) string {
	for node := range ast.Preorder(receiver) {
		if name, ok := node.(*ast.Ident); ok {
			return name.Name
		}
	}
	return ""
}

var moduleLine = regexp.MustCompile(`(?m)^\s*module\s+"?([^\s"]+)`)

func importPath(dir string) (string, error) {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return "", err
	}
	root, ok := findUpwards(dir, "go.mod")
	if !ok {
		return "", fmt.Errorf("contract: Source: %s is in no Go module", dir)
	}
	goMod, err := readText(filepath.Join(root, "go.mod"))
	if err != nil {
		return "", err
	}
	module := moduleLine.FindSubmatch(goMod)
	if module == nil {
		return "", fmt.Errorf("contract: Source: the go.mod in %s names no module", root)
	}
	relative, err := filepath.Rel(root, dir)
	return path.Join(string(module[1]), filepath.ToSlash(relative)), err
}
