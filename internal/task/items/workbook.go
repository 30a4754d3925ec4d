package items

import "bytes"

// workbookKind names the spreadsheet format that a file's content shows, or is empty.
func workbookKind(data []byte) string {
	holds := func(text string) bool { return bytes.Contains(data, []byte(text)) }
	zipped, xml := bytes.HasPrefix(data, []byte("PK\x03\x04")), bytes.HasPrefix(data, []byte("<?xml"))
	switch {
	case zipped && holds("xl/workbook."):
		return "an Excel workbook (.xlsx)"
	case bytes.HasPrefix(data, []byte("\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1")):
		return "an Excel workbook (.xls)"
	case xml && holds("urn:schemas-microsoft-com:office:spreadsheet"):
		return "an Excel workbook (.xml)"
	case (zipped || xml) && holds("application/vnd.oasis.opendocument.spreadsheet"):
		return "an OpenDocument workbook (.ods)"
	default:
		return ""
	}
}
