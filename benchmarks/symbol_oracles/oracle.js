// Prints the definitions and uses in a folder, as TypeScript's checker sees them. See ../symbols.py.
const root = process.argv[2];
const ts = require(require.resolve("typescript", { paths: [root] }));
const paths = ts.sys.readDirectory(root, [".ts"]).filter((path) => !/\/(tests|benchmarks)\//.test(path));
const program = ts.createProgram(paths, { target: ts.ScriptTarget.ESNext, module: ts.ModuleKind.Preserve, strict: true });
const checker = program.getTypeChecker();
const place = (node) => {
  const file = node.getSourceFile();
  return [file.fileName, file.getLineAndCharacterOfPosition(node.getStart()).line + 1];
};
const defines = (node) =>
  ts.isFunctionDeclaration(node) || ts.isClassDeclaration(node) || ts.isInterfaceDeclaration(node) ||
  ts.isMethodDeclaration(node) || ts.isMethodSignature(node) || ts.isTypeAliasDeclaration(node) ||
  ts.isEnumDeclaration(node) || ts.isAccessor(node) ||
  (ts.isVariableDeclaration(node) && node.initializer && ts.isFunctionLike(node.initializer));
const isLocal = (node) =>
  ts.isParameter(node) || ts.isTypeParameterDeclaration(node) || ts.isBindingElement(node) ||
  (ts.isVariableDeclaration(node) && !defines(node) && !ts.isSourceFile(node.parent.parent.parent));
const definitions = [], uses = [];
function visit(node) {
  if (ts.isImportDeclaration(node) || (ts.isExportDeclaration(node) && node.moduleSpecifier)) return;
  if (!ts.isIdentifier(node)) return void ts.forEachChild(node, visit);
  const parent = node.parent;
  const isMember = ts.isPropertyAccessExpression(parent) && parent.name === node;
  const isShorthand = ts.isShorthandPropertyAssignment(parent);
  if (parent.name === node && !isMember && !isShorthand && !ts.isExportSpecifier(parent)) {
    if (defines(parent)) definitions.push([node.text, ...place(node)]);
    return;
  }
  let symbol = isShorthand ? checker.getShorthandAssignmentValueSymbol(parent) : checker.getSymbolAtLocation(node);
  if (symbol && symbol.flags & ts.SymbolFlags.Alias) symbol = checker.getAliasedSymbol(symbol);
  const target = symbol?.declarations?.[0], callee = isMember ? parent : node;
  if (target && !isMember && isLocal(target)) return;
  const isCall = ts.isCallOrNewExpression(callee.parent) && callee.parent.expression === callee;
  const name = target?.name && ts.isIdentifier(target.name) ? target.name.text : node.text;
  uses.push([name, ...place(node), isCall, ...(target ? place(target.name ?? target) : ["", 0])]);
}
paths.forEach((path) => visit(program.getSourceFile(path)));
console.log(JSON.stringify([paths, definitions, uses]));
