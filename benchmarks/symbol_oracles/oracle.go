// Prints the definitions and uses in a tree of Go packages, as go/types sees them. See ../symbols.py.
package main

import (
	"encoding/json"
	"go/ast"
	"go/build"
	"go/importer"
	"go/parser"
	"go/token"
	"go/types"
	"io/fs"
	"os"
	"path/filepath"
)

func main() {
	set := token.NewFileSet()
	config := types.Config{Importer: importer.ForCompiler(set, "source", nil), Error: func(error) {}}
	paths, definitions, uses := []string{}, [][]any{}, [][]any{}
	filepath.WalkDir(os.Args[len(os.Args)-1], func(folder string, entry fs.DirEntry, _ error) error {
		found, err := build.ImportDir(folder, 0)
		if !entry.IsDir() || err != nil {
			return nil
		}
		var files []*ast.File
		for _, name := range found.GoFiles {
			file, _ := parser.ParseFile(set, filepath.Join(folder, name), nil, 0)
			files, paths = append(files, file), append(paths, filepath.Join(folder, name))
		}
		info := types.Info{Defs: map[*ast.Ident]types.Object{}, Uses: map[*ast.Ident]types.Object{}}
		config.Check(found.ImportPath, set, files, &info)
		called := map[ast.Expr]bool{}
		for _, file := range files {
			ast.Inspect(file, func(node ast.Node) bool {
				if call, ok := node.(*ast.CallExpr); ok {
					called[call.Fun] = true
					if member, ok := call.Fun.(*ast.SelectorExpr); ok {
						called[member.Sel] = true
					}
				}
				return true
			})
		}
		for name, object := range info.Defs {
			_, isFunction := object.(*types.Func)
			_, isType := object.(*types.TypeName)
			if isType {
				_, isParameter := object.Type().(*types.TypeParam)
				isType = !isParameter
			}
			if at := set.Position(name.Pos()); (isFunction || isType) && name.Name != "_" {
				definitions = append(definitions, []any{name.Name, at.Filename, at.Line})
			}
		}
		for name, object := range info.Uses {
			variable, isVariable := object.(*types.Var)
			if isVariable && !variable.IsField() && variable.Parent() != variable.Pkg().Scope() {
				continue
			}
			at, target := set.Position(name.Pos()), set.Position(object.Pos())
			uses = append(uses, []any{name.Name, at.Filename, at.Line, called[name], target.Filename, target.Line})
		}
		return nil
	})
	json.NewEncoder(os.Stdout).Encode([]any{paths, definitions, uses})
}
